#pragma once

#include <functional>
#include <memory>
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

// One result for each shard, of a type that only the calling template knows.
struct Results {
  std::vector<std::shared_ptr<const void>> values;
  std::vector<Origin> origins;
  GatherOptions options;

  template <class Result>
  Unmarked<Result> gather() const {
    return gather_results(
        [&](size_t i) -> const Result& { return *static_cast<const Result*>(values[i].get()); },
        origins, options);
  }
};

using ShardFunction = std::function<std::shared_ptr<const void>(ShardReader&)>;

struct LossFunction {
  // Returns the shard's loss and its extras.
  std::function<std::pair<Loss, std::shared_ptr<const void>>(ShardReader&)> run;
  // Gathers the extras before any gradient is kept, since that may throw. Empty if there are none.
  std::function<void(const Results&)> collect;
};

// DataParallel::apply, up to joining the results.
Results apply_step(Engine& engine, const Plan& plan, Scatterer& inputs,
                   const ShardFunction& function);

// DataParallel::backward. Returns the mean loss over all ranks.
at::Tensor backward_step(Engine& engine, const Split& split, Scatterer& inputs,
                         const LossFunction& function);

// Window::backward: adds a batch to `window`. Returns this rank's mean loss on that batch.
at::Tensor accumulate_step(Engine& engine, const Split& split, Scatterer& inputs,
                           const LossFunction& function, Sums& window);

// Window::finish: empties `window`. Returns the mean loss over all its batches and all ranks.
at::Tensor finish_step(Engine& engine, Sums& window);

}  // namespace tutti::dp::internal
