#include "tutti/dp/internal/engine/step.h"

#include <ATen/Functions.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <optional>
#include <stdexcept>

#include "tutti/dp/internal/batch_norm/batch_norm.h"
#include "tutti/dp/internal/engine/ranks.h"
#include "tutti/dp/internal/gradients/deliver.h"
#include "tutti/dp/internal/gradients/reducer.h"
#include "tutti/dp/internal/gradients/replica_backward.h"
#include "tutti/internal/base/errors.h"

namespace tutti::dp::internal {
namespace {

// One batch on its way through the stages. The functions at the end of this file put them in order.
class Step {
 public:
  Step(Engine& engine, Scatterer& inputs)
      : engine_(engine), replicas_(engine.replicas()), peers_(engine.peers()), inputs_(inputs) {}

  // Plan, refresh and scatter.
  void prepare(const Plan& plan) {
    shards_ = plan_shards(plan, inputs_.rows(), replicas_.placement().devices,
                          engine_.options().micro_batch_rows);
    rows_ = inputs_.rows().value_or(1);
    replicas_.unlink();
    replicas_.refresh();
    inputs_.cut(shards_, replicas_.placement().moves);
  }

  // The same for training, where the ranks also make sure that all got this far, in the same
  // `call`.
  void prepare_with_ranks(const char* call, const Split& split) {
    const auto failure = base_internal::attempt([&] {
      if (!c10::GradMode::is_enabled()) {
        throw std::logic_error(
            "DataParallel::backward needs grad mode; use apply() to evaluate a loss");
      }
      prepare({.split = split});
    });
    if (peers_) rows_by_rank_ = peers_->begin(call_signature(replicas_, call), rows_, failure);
    if (failure) std::rethrow_exception(failure);
  }

  const std::vector<Shard>& shards() const { return shards_; }

  // Run, for a graph that the caller differentiates.
  Results run_forward(const ShardFunction& function) {
    auto results = empty_results();
    run_shards({}, [&](ReplicaContext&, size_t shard) {
      ShardReader reader(inputs_, shard);
      results.values[shard] = function(reader);
    });
    return results;
  }

  // Run, with each replica's own backward. A reducer, if given, hears of gradients as they come.
  // What throws on one rank throws on all. Otherwise the ranks end with the same buffers.
  void run_backward(const LossFunction& function, Sums& sums, Reducer* reducer) {
    auto failure = base_internal::attempt([&] {
      Results extras;
      if (rows_ > 0) {
        extras = differentiate(function, sums, reducer);
      } else if (function.collect) {
        // Many models cannot take an empty batch, so it is run only for the sake of the extras.
        extras = run_forward([&](ShardReader& reader) { return function.run(reader).second; });
      }
      extras.options.detach = true;
      if (function.collect) function.collect(extras);
    });
    if (peers_) failure = base_internal::attempt([&] { peers_->end(failure); });
    if (failure && reducer) reducer->abandon();
    if (failure) std::rethrow_exception(failure);

    if (reducer) reducer->flush();
    if (peers_) share_buffers(replicas_, *peers_, engine_.options().batch_norm, rows_by_rank_);
  }

 private:
  // Runs `work` for every shard on its replica's thread, under the rules for BatchNorm and buffers.
  void run_shards(RendezvousOptions collectives,
                  const std::function<void(ReplicaContext&, size_t shard)>& work) {
    const Options& options = engine_.options();
    const bool divided = shards_.size() > 1 || collectives.peers != nullptr;
    std::vector<std::vector<StatisticsUse>> uses(shards_.size());
    const auto run_own_shards = [&](ReplicaContext& context) {
      for (size_t i = 0; i < shards_.size(); ++i) {
        if (shards_[i].replica != context.replica) continue;
        std::optional<BatchNormScope> batch_norm;
        if (divided) {
          batch_norm.emplace(context, options.batch_norm, replicas_.inventory(context.replica),
                             shards_[i].rows, uses[i]);
        }
        work(context, i);
      }
    };
    auto active = active_replicas(shards_);
    collectives.micro_batches = shards_.size() > active.size();
    engine_.workers().run({.replicas = std::move(active),
                           .body = run_own_shards,
                           .collectives = collectives,
                           .rank = options.group.rank(),
                           .ranks = options.group.size()});

    inputs_.check_shared_unchanged();
    if (shards_[0].replica != 0) replicas_.keep_buffers_of(shards_[0].replica);
    merge_statistics(replicas_, shards_, uses);
  }

  // Fills `sums`, and returns the extras.
  Results differentiate(const LossFunction& function, Sums& sums, Reducer* reducer) {
    auto extras = empty_results();
    std::vector<ShardOutcome> outcomes(shards_.size());
    // All are linked before any runs, so that a function which strays into the master is noticed.
    std::vector<std::optional<ReplicaBackward>> passes(replicas_.size());
    for (const size_t replica : active_replicas(shards_)) {
      passes[replica].emplace(replicas_, replica, sums.gradients[replica], reducer);
    }
    const bool is_only_shard = reducer && !peers_ && shards_.size() == 1;
    run_shards({.own_backward = true, .peers = peers_}, [&](ReplicaContext& context, size_t shard) {
      std::vector<Cut> cuts;
      ShardReader reader(inputs_, shard, &cuts);
      auto [loss, own_extras] = function.run(reader);
      loss = checked(loss);
      // Dividing now saves a pass over the gradients.
      if (is_only_shard && loss.count.number() > 0) loss = {loss.mean(), 1};
      const bool last =
          shard + 1 == shards_.size() || shards_[shard + 1].replica != context.replica;
      outcomes[shard] = passes[context.replica]->run(context, loss, cuts, last);
      extras.values[shard] = std::move(own_extras);
    });

    const auto device =
        replicas_.placement().moves ? replicas_.master_device() : outcomes[0].loss.sum.device();
    for (auto& outcome : outcomes) {
      sums.loss = add(sums.loss, outcome.loss, device);
      std::ranges::move(outcome.outside, std::back_inserter(sums.outside));
    }
    if (!peers_ && sums.loss.count.number() > 0 &&
        std::ranges::none_of(outcomes, &ShardOutcome::differentiable)) {
      throw std::logic_error("dp::Loss::sum does not depend on anything that requires a gradient");
    }
    return extras;
  }

  Results empty_results() const {
    Results results;
    for (const auto& shard : shards_) results.origins.push_back({shard.replica, shard.rows});
    results.values.resize(shards_.size());
    results.options = {.keep_on_host = true, .pad_value = engine_.options().pad_value};
    if (replicas_.placement().moves) results.options.device = replicas_.master_device();
    return results;
  }

  Engine& engine_;
  ReplicaSet& replicas_;
  Peers* const peers_;
  Scatterer& inputs_;
  std::vector<Shard> shards_;
  int64_t rows_ = 0;
  std::vector<int64_t> rows_by_rank_;
};

ReducerSetup reducer_setup(Engine& engine, size_t overlapping_replicas) {
  return {engine.replicas(), engine.workers(), engine.peers(), overlapping_replicas};
}

}  // namespace

Results apply_step(Engine& engine, const Plan& plan, Scatterer& inputs,
                   const ShardFunction& function) {
  const auto held = engine.lock();
  Step step(engine, inputs);
  step.prepare(plan);
  engine.link();
  return step.run_forward(function);
}

at::Tensor backward_step(Engine& engine, const Split& split, Scatterer& inputs,
                         const LossFunction& function) {
  const auto held = engine.lock();
  Step step(engine, inputs);
  Sums sums(engine.replicas().size());
  std::unique_ptr<Reducer> reducer;
  {
    const auto relink = c10::make_scope_exit([&] { engine.relink(); });
    step.prepare_with_ranks("backward()", split);
    reducer = make_reducer(reducer_setup(engine, active_replicas(step.shards()).size()), sums);
    step.run_backward(function, sums, reducer.get());
  }
  return deliver(engine.replicas(), reducer->reduce(), sums);
}

at::Tensor accumulate_step(Engine& engine, const Split& split, Scatterer& inputs,
                           const LossFunction& function, Sums& window) {
  const auto held = engine.lock();
  Step step(engine, inputs);
  Sums sums(engine.replicas().size());
  {
    const auto relink = c10::make_scope_exit([&] { engine.relink(); });
    step.prepare_with_ranks("accumulate()", split);
    step.run_backward(function, sums, /*reducer=*/nullptr);
  }
  if (!sums.loss.sum.defined()) return at::zeros({}, engine.replicas().master_device());
  auto mean = sums.loss.mean();
  window.absorb(std::move(sums), engine.replicas(), engine.workers());
  return mean;
}

at::Tensor finish_step(Engine& engine, Sums& window) {
  const auto held = engine.lock();
  if (auto* peers = engine.peers()) {
    peers->begin(call_signature(engine.replicas(), "finish()"), /*rows=*/0, /*failure=*/nullptr);
  }
  Sums sums = std::exchange(window, Sums(engine.replicas().size()));
  auto means = make_reducer(reducer_setup(engine, /*overlapping_replicas=*/0), sums)->reduce();
  return deliver(engine.replicas(), std::move(means), sums);
}

}  // namespace tutti::dp::internal
