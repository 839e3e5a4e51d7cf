#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tutti/dp/internal/engine/engine.h"
#include "tutti/dp/internal/gradients/sums.h"

// A tensor enters or leaves a call either as rows, of which each shard has some, or whole, which on
// the way out means a sum over the shards. Its gradient takes the same way back.
namespace tutti::dp::internal {

struct Port {
  // Pairs it with the other ranks' ports.
  std::string name;
  // Whether all ranks have the same tensor, so that its gradient must cover them all.
  bool is_common = false;
  // For rows: their axis, where this process's begin, and the shape of each shard's.
  std::optional<int64_t> axis{};
  int64_t begin = 0;
  std::vector<std::vector<int64_t>> shapes{};

  // The shard's part of a tensor outside.
  at::Tensor piece_of(const at::Tensor& whole, size_t shard) const;
};

// The tensors that need a gradient from the shards of a call.
class Ports {
 public:
  // One that needs none has an invalid edge.
  void add(const Destination& to, Port port, torch::autograd::Edge edge);
  void add_parameters(const std::vector<at::Tensor>& parameters);
  // Those of the call's arguments, once they are cut. With `same_batch` all are common, and with
  // `same_whole` those that go whole.
  void add_arguments(const Scatterer& inputs, const std::vector<Shard>& shards, bool same_batch,
                     bool same_whole);
  // Adds a whole port for an edge that has none. One that `is_captured` must be a wrapper's
  // parameter if there are other ranks, since a rank without rows could not know which tensor is
  // meant.
  void add_edge(const Ranks& ranks, const torch::autograd::Edge& edge, bool is_captured);

  bool has_captured() const { return !captured_.empty(); }
  // Makes the wrappers' parameters that any rank has captured common. Every rank must call it.
  void share_captured(const Ranks& ranks);
  // Throws std::logic_error if the bits would depend on the ranks.
  void check_keeps_bits(const Ranks& ranks) const;

  // Throws std::logic_error if there is none.
  size_t place_of(const Destination& to) const;

  // The gradient of each port, from those of each shard, which it uses up. It is undefined where
  // `edges`, which stand for those below, has an invalid one. Every rank must call it.
  Gradients join(Engine& engine, Ranks& ranks, const torch::autograd::edge_list& edges,
                 const std::vector<Shard>& shards,
                 std::vector<std::vector<OutsideGradient>> by_shard) const;

  std::vector<Port> ports;
  torch::autograd::edge_list outside;

 private:
  std::map<Destination::Key, size_t> places_;
  std::vector<Term> known_;
  // The hashes of their names.
  std::vector<size_t> captured_;
};

}  // namespace tutti::dp::internal
