#include "tutti/dp/internal/engine/step.h"

#include <ATen/core/grad_mode.h>
#include <c10/util/ScopeExit.h>

#include <stdexcept>

#include "tutti/dp/internal/engine/ranks.h"
#include "tutti/dp/internal/engine/stages.h"
#include "tutti/dp/internal/gradients/deliver.h"
#include "tutti/dp/internal/gradients/scale.h"
#include "tutti/dp/internal/ranks/outside.h"

namespace tutti::dp::internal {
namespace {

// The whole of a call is the host's shard, on the host's thread.
Results run_as_guest(Engine& engine, Guests& guests, Scatterer& inputs,
                     const ShardFunction& function) {
  ReplicaContext& context = *ReplicaContext::current();
  ModelRun& model = guests.admit(engine);
  const auto& placement = engine.replicas().placement();
  const int64_t rows = inputs.rows().value_or(1);
  inputs.cut({{context.replica, placement.devices[context.replica], 0, rows}}, placement.moves);
  Value value;
  model.run(context, [&] {
    ShardReader reader(inputs, 0);
    value = function.run(reader).second;
  });
  return {{value}, Gatherer({function.flatten(value)}, {{context.replica, rows}}, {})};
}

Engine::Held lock_for(Engine& engine, const char* call) {
  engine.check_caller();
  if (!caller_has_shard()) return engine.lock_with_ranks();
  throw std::logic_error(c10::str(call, " was called by a replica of another DataParallel, which ",
                                  "has only its shard. Call forward() or apply() there, and let ",
                                  "the outer call differentiate both networks"));
}

// Everything up to the mean gradients, which are in `means` and `sums` afterwards.
Results run_and_reduce(Engine& engine, const Plan& plan, Scatterer& inputs,
                       const ShardFunction& function, Gradients& means, Sums& sums) {
  Stages stages(engine, Stages::Kind::kBackward, plan, inputs, function);
  const auto relink = c10::make_scope_exit([&] { engine.relink(); });
  stages.prepare();
  const auto reducer = make_reducer(stages.reducer_setup(), sums);
  Results extras = stages.run_backward(sums, reducer.get());
  means = reducer->reduce();
  return extras;
}

at::Tensor deliver_on_all_ranks(Engine& engine, Gradients means, Sums& sums) {
  if (sums.outside_on_any_rank && !Scale::is_known_zero(sums.loss.count))
    sum_outside_gradients(*engine.peers(), Engine::parameters_with_group(), sums);
  return deliver(engine.replicas(), std::move(means), sums);
}

}  // namespace

Results apply_step(Engine& engine, const Plan& plan, Scatterer& inputs,
                   const ShardFunction& function) {
  const ReplicaContext* caller = ReplicaContext::current();
  if (caller && caller->guests) caller->guests->check_shards(engine);
  if (caller && caller->guests && caller->guests->can_admit(engine))
    return run_as_guest(engine, *caller->guests, inputs, function);
  Stages stages(engine, Stages::Kind::kApply, plan, inputs, function);
  const auto held = stages.peers() ? engine.lock_with_ranks() : engine.lock();
  stages.prepare();
  return stages.run_forward();
}

Results evaluate_step(Engine& engine, const Plan& plan, Scatterer& inputs,
                      const ShardFunction& function) {
  const auto held = lock_for(engine, "evaluate()");
  const at::NoGradGuard no_grad;
  Stages stages(engine, Stages::Kind::kEvaluate, plan, inputs, function);
  stages.prepare();
  return stages.run_forward();
}

Trained backward_step(Engine& engine, const Plan& plan, Scatterer& inputs,
                      const ShardFunction& function) {
  const auto held = lock_for(engine, "backward()");
  Gradients means;
  Sums sums(engine.replicas().size());
  Results extras = run_and_reduce(engine, plan, inputs, function, means, sums);
  return {deliver_on_all_ranks(engine, std::move(means), sums), std::move(extras)};
}

Trained accumulate_step(Engine& engine, const Plan& plan, Scatterer& inputs,
                        const ShardFunction& function, Sums& window) {
  const auto held = lock_for(engine, "backward()");
  Stages stages(engine, Stages::Kind::kAccumulate, plan, inputs, function);
  Sums sums(engine.replicas().size());
  const auto relink = c10::make_scope_exit([&] { engine.relink(); });
  stages.prepare();
  const auto reducer =
      stages.reduces_each_batch() ? make_reducer(stages.reducer_setup(), sums) : nullptr;
  Results extras = stages.run_backward(sums, reducer.get());
  if (reducer) {
    reducer->add_sums_to(window.reduced);
    for (auto& own : sums.gradients) own.clear();
  } else {
    window.has_whole_gradients = true;
  }
  window.absorb(std::move(sums), engine.replicas(), engine.workers());
  return {stages.mean_of_batch(), std::move(extras)};
}

at::Tensor finish_step(Engine& engine, Sums& window) {
  const auto held = lock_for(engine, "finish()");
  if (auto* peers = engine.peers()) {
    peers->begin(call_signature(engine.replicas(), "finish()"), /*rows=*/0, /*failure=*/nullptr);
  }
  Sums sums = std::exchange(window, Sums(engine.replicas().size()));
  const ReducerSetup setup{.replicas = engine.replicas(),
                           .workers = engine.workers(),
                           .peers = engine.peers(),
                           .most_passes = sums.has_whole_gradients ? 1U : 0U,
                           .shards = engine.options().shards};
  auto means = make_reducer(setup, sums)->reduce();
  return deliver_on_all_ranks(engine, std::move(means), sums);
}

Trained trial_step(Engine& engine, const Plan& plan, Scatterer& inputs,
                   const ShardFunction& function, Gradients& means, Sums& sums) {
  const auto held = engine.lock();
  Results extras = run_and_reduce(engine, plan, inputs, function, means, sums);
  return {sums.loss.mean(), std::move(extras)};
}

}  // namespace tutti::dp::internal
