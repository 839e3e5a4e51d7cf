#pragma once

#include <map>
#include <optional>
#include <set>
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
  // Adds a whole port for an edge that has none. Returns whether a sum over the ranks can be made
  // for it, which takes a wrapper's parameter, since a rank without rows could not know another
  // tensor.
  bool add_edge(const Ranks& ranks, const torch::autograd::Edge& edge);

  // Notes that a shard's graph leads to the port, as add_edge does for a wrapper's parameter.
  void mark_used(const Destination& to);
  bool has_used() const { return !used_.empty(); }
  // Learns which are used on any rank, and makes those parameters common. Every rank must call it.
  void share_used(const Ranks& ranks);
  // A backward pass must not enter the graph of an argument that no result depends on.
  void drop_unused_arguments();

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
  std::set<int64_t> used_;
};

// Throws Refusal, for a tensor that add_edge has turned down.
[[noreturn]] void refuse_captured(const torch::autograd::Edge& edge);

}  // namespace tutti::dp::internal
