#include "tutti/dp/internal/checkpoint/block.h"

#include <ATen/ThreadLocalState.h>
#include <c10/util/ScopeExit.h>

#include <memory>
#include <optional>
#include <stdexcept>
#include <utility>

#include "tutti/dp/internal/batch_norm/batch_norm.h"
#include "tutti/dp/internal/checkpoint/proxies.h"
#include "tutti/dp/internal/tensors/graph.h"
#include "tutti/dp/internal/workers/plain_script.h"
#include "tutti/dp/internal/workers/rendezvous.h"
#include "tutti/dp/internal/workers/tape.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/base/row_streams.h"

namespace tutti::dp::internal {
namespace {

// Runs a block under `tape`, and returns its outputs and its graph.
std::pair<std::vector<at::Tensor>, BlockGraph> trace(const Block& block, const Tape& tape) {
  // A cached cast of a weight would be part of one run's graph and not of the other's.
  const base_internal::NoAutocastCache no_cache;
  // TorchScript would give the second run another graph than the first.
  const PlainScript plain_script;
  const NodeRange start = NodeRange::from_now();
  auto outputs = block();
  BlockGraph graph(start, outputs, tape.sent, tape.received);
  return {std::move(outputs), std::move(graph)};
}

// Everything that a block needs to run again as it did the first time.
class Rerun {
 public:
  Rerun(const std::vector<at::Tensor>& inputs, Block block) : block_(std::move(block)) {
    link_stock_norms();
    for (const auto& input : inputs) {
      if (!input.defined() || input.is_inference()) continue;
      // Asking brings a view's node up to date, which must not count as the block's work.
      input.grad_fn();
      inputs_.emplace_back(input, input._version());
    }
    if (const auto* context = ReplicaContext::current()) {
      replica_ = {.index = context->replica,
                  .alone = context->rendezvous.is_alone(),
                  .batch_norm = context->batch_norm ? context->batch_norm->settings() : nullptr};
    }
  }

  // The trainable weights that the first run used.
  void watch_leaves(const BlockGraph& graph) {
    for (const auto& node : graph.nodes) {
      for (const auto& edge : node->next_edges()) {
        if (!edge.is_valid()) continue;
        const auto* stand_in = dynamic_cast<const StandInNode*>(edge.function.get());
        const auto leaf = stand_in ? stand_in->leaf : leaf_of(*edge.function);
        if (leaf.defined()) inputs_.emplace_back(leaf, leaf._version());
      }
    }
  }

  void check_inputs(const char* when) const {
    for (const auto& [input, version] : inputs_) {
      if (input._version() == version) continue;
      throw std::logic_error(
          c10::str("an argument or weight of a dp::checkpoint was changed in place ", when,
                   ", but the backward pass needs it as it was. Pass a clone(), "
                   "or use an operator that is not in place"));
    }
  }

  BlockGraph operator()() const {
    check_inputs("after the call");
    const at::ThreadLocalStateGuard modes(modes_);
    auto rows = row_streams_;
    std::swap(rows, base_internal::row_streams);
    const auto restore = c10::make_scope_exit([&] { std::swap(rows, base_internal::row_streams); });

    // The replica's call may be over by now, so this stands in for it.
    std::optional<Rendezvous> rendezvous;
    std::optional<ReplicaContext> context;
    std::optional<BatchNormScope> batch_norm;
    if (replica_) {
      const ReplicaContext* running = ReplicaContext::current();
      const char* obstacle = "a recomputed block has only if its first run asked for it too";
      rendezvous.emplace(std::vector{replica_->index},
                         RendezvousOptions{.obstacle = replica_->alone ? nullptr : obstacle});
      auto& own = context.emplace(nullptr, *rendezvous, 0, replica_->index);
      own.guests = running ? running->guests : nullptr;
      own.shard = running ? running->shard : 0;
      if (replica_->batch_norm) batch_norm.emplace(own, replica_->batch_norm);
    }
    const Player player(recording);
    return trace(block_, player).second;
  }

  Recording recording;

 private:
  struct Replica {
    size_t index;
    bool alone;
    std::shared_ptr<const BatchNormScope::Settings> batch_norm;
  };

  Block block_;
  std::vector<std::pair<at::Tensor, int64_t>> inputs_;
  at::ThreadLocalState modes_;
  std::vector<base_internal::RowStreams> row_streams_ = base_internal::row_streams;
  std::optional<Replica> replica_;
};

}  // namespace

void run_block(const std::vector<at::Tensor>& inputs, const Block& first,
               const std::function<void(const std::vector<at::Tensor>&)>& replace, Block again) {
  const auto rerun = std::make_shared<Rerun>(inputs, std::move(again));
  std::vector<at::Tensor> outputs;
  {
    const Recorder recorder(rerun->recording);
    const auto [originals, graph] = trace(first, recorder);
    rerun->check_inputs("by the function");
    rerun->watch_leaves(graph);
    outputs = swap_for_proxies(graph, originals, recorder.sent, [rerun] { return (*rerun)(); });
  }
  replace(outputs);
  rerun->recording.drop_temporaries(outputs);
}

}  // namespace tutti::dp::internal
