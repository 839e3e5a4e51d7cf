#pragma once

#include <functional>
#include <map>
#include <vector>

#include "tutti/dp/internal/batch/gatherer.h"
#include "tutti/dp/internal/gradients/reduction.h"
#include "tutti/dp/internal/gradients/shard_graph.h"

namespace tutti::dp::internal {

// When the replicas learn the count that the loss is divided by.
enum class CountKnown {
  // They wait for it, and each differentiates its part of the mean.
  kBeforeBackward,
  // Options::shards, where waiting takes the memory of all shards. Each differentiates its sum,
  // unless the size of the gradient matters in its graph.
  kOnRequest,
  // In a window, and with micro-batches.
  kTooLate,
};

// Where the gradients of the wrapper's parameters go, so that a failed call leaves no trace in
// their grad().
struct ParameterSums {
  // The master's.
  const std::vector<at::Tensor>& parameters;
  // The replica's.
  Gradients& gradients;
  // If set, it hears of each gradient as soon as that is complete.
  Reduction* reduction;
};

// The backward pass of one shard, on its replica's thread. While it lives, it gets all that reaches
// the graph's exits there.
class ShardBackward {
 public:
  // Without `sums`, the parameters' gradients are returned like the others.
  ShardBackward(ReplicaContext& context, const ShardGraph& graph,
                std::optional<ParameterSums> sums);
  ShardBackward(const ShardBackward&) = delete;
  ~ShardBackward();

  // Null outside such a pass.
  static ShardBackward* current();
  void receive(const Exit& exit, at::Tensor gradient);

  // Differentiates the loss, whose sum is the graph's one result. The gradients are those of its
  // part of the mean under kBeforeBackward, and otherwise of its sum. `batch_ratio` is the rows of
  // all ranks over the shard's.
  std::vector<OutsideGradient> of_loss(const Loss& loss, CountKnown count, double batch_ratio);

  // What a backward pass of the caller's asks for.
  struct Request {
    torch::autograd::edge_list roots{};
    std::vector<at::Tensor> seeds{};
    bool keep_graph = false;
    bool create_graph = false;
    // Unset for all gradients, as Tensor::backward gives them.
    std::function<bool(const Destination&)> is_wanted{};
  };
  std::vector<OutsideGradient> run(Request request);

 private:
  struct Reach;

  Reach explore(const torch::autograd::edge_list& roots, bool looks_closely) const;
  Reach agree_on_roots(Request& request, CountKnown count);
  std::vector<OutsideGradient> differentiate(const Request& request, const Reach& reach);
  Destination destination_of(const torch::autograd::Node& end) const;
  void add(const Destination& to, at::Tensor gradient);

  ReplicaContext& context_;
  const ShardGraph& graph_;
  std::optional<ParameterSums> sums_;
  ShardBackward* const outer_;
  bool reports_arrivals_ = false;
  // If defined, the running pass differentiates the sum over this, and multiplies by it again.
  at::Tensor divisor_;
  std::vector<OutsideGradient> outside_;
  std::map<Destination::Key, size_t> places_;
};

// After a backward pass: whether the edge is not that of a leaf which nobody holds any more, such
// as one that a gradient penalty has made for itself.
bool is_held(const torch::autograd::Edge& edge);

// Marks the gradients for tensors that the function captured, and drops those of leaves that nobody
// holds. A count of holders does not say who they are, so a leaf counts as captured unless the
// function made it of an argument, or returns it.
void find_captured(std::vector<OutsideGradient>& outside, const ShardGraph& graph,
                   const Scatterer& inputs, const Flattened& results);

}  // namespace tutti::dp::internal
