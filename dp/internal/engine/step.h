#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "tutti/dp/internal/batch/gatherer.h"
#include "tutti/dp/internal/batch/scatterer.h"
#include "tutti/dp/internal/engine/engine.h"
#include "tutti/dp/internal/engine/plan.h"
#include "tutti/dp/internal/gradients/sums.h"

// The calls of a DataParallel, without the user's types. Each takes one batch through the same
// stages: plan, refresh, scatter, run, and for training also reduce and deliver. If one throws, the
// master's gradients are as before, on every rank.
namespace tutti::dp::internal {

enum class CallKind { kApply, kEvaluate, kBackward, kAccumulate };

// A result of a type that only the calling template knows.
using Value = std::shared_ptr<const void>;

struct ShardFunction {
  // Returns the shard's loss, if the call trains, and its other results.
  std::function<std::pair<Loss, Value>(ShardReader&)> run;
  std::function<Flattened(const Value&)> flatten;
  // If the results' type alone fixes their structure, those of a rank without rows.
  Value blank;
  // Tells the user's functions apart: a type's name, and the address of a plain function.
  std::pair<const char*, const void*> identity;
};

// The shards' results, joined but not yet in the user's type.
struct Results {
  std::vector<Value> values;
  std::optional<Gatherer> gatherer;

  template <class Result>
  Unmarked<Result> rebuild() {
    return walk(*gatherer, "result", *static_cast<const Result*>(values[0].get()));
  }
};

// The mean loss and the extras.
struct Trained {
  at::Tensor loss;
  Results extras;
};

// DataParallel::apply.
Results apply_step(Engine& engine, const Plan& plan, Scatterer& inputs,
                   const ShardFunction& function);

// DataParallel::evaluate.
Results evaluate_step(Engine& engine, const Plan& plan, Scatterer& inputs,
                      const ShardFunction& function);

// DataParallel::backward. The loss is the mean over all ranks.
Trained backward_step(Engine& engine, const Plan& plan, Scatterer& inputs,
                      const ShardFunction& function);

// Window::backward: adds a batch to `window`. The loss is that batch's mean over all ranks.
Trained accumulate_step(Engine& engine, const Plan& plan, Scatterer& inputs,
                        const ShardFunction& function, Sums& window);

// Window::finish: empties `window`. Returns the mean loss over all its batches and all ranks.
at::Tensor finish_step(Engine& engine, Sums& window);

// For the self-check: backward_step, but the gradients go to `sums` and no further.
Trained trial_step(Engine& engine, const Plan& plan, Scatterer& inputs,
                   const ShardFunction& function, Sums& sums);

}  // namespace tutti::dp::internal
