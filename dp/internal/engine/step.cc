#include "tutti/dp/internal/engine/step.h"

#include <ATen/core/grad_mode.h>
#include <c10/core/InferenceMode.h>

#include <stdexcept>

#include "tutti/dp/internal/engine/masters.h"
#include "tutti/dp/internal/engine/stages.h"
#include "tutti/dp/internal/gradients/deliver.h"
#include "tutti/dp/internal/gradients/scale.h"
#include "tutti/dp/internal/ranks/outside.h"
#include "tutti/dp/internal/replicas/random_state.h"
#include "tutti/dp/internal/workers/rehearsal.h"
#include "tutti/internal/base/errors.h"

namespace tutti::dp::internal {
namespace {

// The whole of a call is the host's shard, on the host's thread.
Results run_as_guest(Engine& engine, Guests& guests, Scatterer& inputs,
                     const ShardFunction& function) {
  ReplicaContext& context = *ReplicaContext::current();
  ModelRun& model = guests.admit(engine);
  const auto& placement = engine.replicas().placement();
  const Shard whole = inputs.whole(context.replica, placement.devices[context.replica]);
  inputs.cut({whole}, placement.moves);
  Value value;
  model.run(context, [&] {
    ShardReader reader(inputs, 0);
    value = function.run(reader).second;
  });
  return {{value}, Gatherer({function.flatten(value)}, {{context.replica, whole.rows()}}, {})};
}

// Such a pass holds the wrappers of its call, and knows nothing of their rows.
void check_not_in_late_pass() {
  const ReplicaContext* caller = ReplicaContext::current();
  if (caller && caller->is_after_call) {
    throw std::logic_error(
        "a DataParallel cannot be called in the backward pass of another's forward() or apply(). "
        "Recompute only inside the model, or train with DataParallel::backward");
  }
}

Engine::Held lock_for(Engine& engine, const char* call) {
  check_not_in_late_pass();
  engine.check_caller();
  if (!caller_has_shard()) return engine.lock(engine.ranks());
  throw std::logic_error(c10::str(call, " was called by a replica of another DataParallel, which ",
                                  "has only its shard. Call forward() or apply() there, and let ",
                                  "the outer call differentiate both networks"));
}

void check_can_repeat(Stages& failed) {
  const std::string start = "the function of evaluate() takes a derivative, ";
  if (c10::InferenceMode::is_enabled())
    throw std::logic_error(start + "which InferenceMode forbids. Use NoGradGuard around the call");
  if (!failed.has_left_trace()) return;
  throw std::logic_error(
      start +
      "but has changed an argument or a buffer before, so it cannot be called again in grad mode. "
      "Call eval() on the model, and clone() an argument before changing it");
}

// By autograd's words for it, since another rank's failure comes as text.
bool lacked_graph(const std::exception_ptr& failure) {
  return base_internal::message_of(failure).find("does not require grad") != std::string::npos;
}

at::Tensor deliver_on_all_ranks(Engine& engine, Sums& sums) {
  sums.divide(engine.replicas());
  if (sums.common && !Scale::is_known_zero(sums.loss.count))
    sum_outside_gradients(engine.ranks(), Engine::parameters_with_group(engine.ranks()), sums);
  return deliver(engine.replicas(), sums);
}

}  // namespace

Results apply_step(Engine& engine, const Plan& plan, Scatterer& inputs,
                   const ShardFunction& function) {
  const ReplicaContext* caller = ReplicaContext::current();
  check_not_in_late_pass();
  if (Rehearsal* rehearsal = Rehearsal::current()) {
    if (Engine& spares = rehearsal->stand_in(engine); &spares != &engine) {
      inputs.set_first_model(engine.replicas().size());
      return apply_step(spares, {.local = true}, inputs, function);
    }
  }
  if (caller && caller->guests) caller->guests->check_shards(engine);
  if (caller && caller->guests && caller->guests->can_admit(engine))
    return run_as_guest(engine, *caller->guests, inputs, function);
  const bool is_joint = engine.options().same_batch_on_all_ranks && !caller_has_shard();
  Ranks& ranks = plan.local ? Ranks::alone() : is_joint ? engine.ranks() : engine.this_process();
  const auto held = engine.lock(ranks);
  return Stages(engine, ranks, CallKind::kApply, plan, inputs, function).run_forward();
}

Results evaluate_step(Engine& engine, const Plan& plan, Scatterer& inputs,
                      const ShardFunction& function) {
  const auto held = lock_for(engine, "evaluate()");
  Ranks& ranks = engine.ranks();
  // Grad mode would cost most functions time and memory, so one gets it only after it has failed
  // without. Every rank hears of that failure.
  if (!engine.differentiating().contains(function.identity)) {
    const at::NoGradGuard no_grad;
    const RandomState random(engine.replicas().device_group().devices());
    Stages stages(engine, ranks, CallKind::kEvaluate, plan, inputs, function);
    try {
      return stages.run_forward();
    } catch (...) {
      if (!lacked_graph(std::current_exception())) throw;
    }
    ranks.share_failure("a second evaluate()",
                        base_internal::attempt([&] { check_can_repeat(stages); }));
    random.restore();
    engine.differentiating().insert(function.identity);
  }
  const c10::AutoGradMode with_grad(true);
  return Stages(engine, ranks, CallKind::kEvaluate, plan, inputs, function).run_forward();
}

Trained backward_step(Engine& engine, const Plan& plan, Scatterer& inputs,
                      const ShardFunction& function) {
  const auto held = lock_for(engine, "backward()");
  Sums sums(engine.replicas().size());
  Results extras = Stages(engine, engine.ranks(), CallKind::kBackward, plan, inputs, function)
                       .run_backward(sums);
  return {deliver_on_all_ranks(engine, sums), std::move(extras)};
}

Trained accumulate_step(Engine& engine, const Plan& plan, Scatterer& inputs,
                        const ShardFunction& function, Sums& window) {
  const auto held = lock_for(engine, "backward()");
  Sums sums(engine.replicas().size());
  Results extras = Stages(engine, engine.ranks(), CallKind::kAccumulate, plan, inputs, function)
                       .run_backward(sums);
  Trained trained{sums.loss.mean(), std::move(extras)};
  window.absorb(std::move(sums), engine.replicas(), engine.workers());
  return trained;
}

at::Tensor finish_step(Engine& engine, Sums& window) {
  const auto held = lock_for(engine, "finish()");
  const ReplicaSet& replicas = engine.replicas();
  Ranks& ranks = engine.ranks();
  ranks.begin(call_signature(ranks, replicas, "finish()"), /*rows=*/0, /*failure=*/nullptr);
  Sums sums = std::exchange(window, Sums(replicas.size()));
  if (!sums.loss.sum.defined()) sums.loss = blank_loss(replicas);
  if (sums.has_whole_gradients) {
    Reduction reduction({replicas, ranks, trainable_parameters(replicas)}, engine.workers(),
                        sums.gradients);
    sums.add_reduced(reduction.finish(), replicas);
  }
  return deliver_on_all_ranks(engine, sums);
}

Trained trial_step(Engine& engine, const Plan& plan, Scatterer& inputs,
                   const ShardFunction& function, Sums& sums) {
  const auto held = engine.lock();
  Results extras = Stages(engine, Ranks::alone(), CallKind::kBackward, plan, inputs, function)
                       .run_backward(sums);
  sums.divide(engine.replicas());
  return {sums.loss.mean(), std::move(extras)};
}

}  // namespace tutti::dp::internal
