#include "tutti/tests/support/sharded_training.h"

#include <torch/nn/utils/clip_grad.h>
#include <torch/optim/sgd.h>

#include <memory>
#include <optional>

#include "tutti/dp/clip.h"
#include "tutti/dp/sharded_optimizer.h"

namespace tutti::testing {

void expect_sharded_training_matches(const device::Placement& placement, const dp::Options& options,
                                     const Step& step, bool hold,
                                     const std::function<at::Tensor(const at::Tensor&)>& own) {
  // Unlike Adam's, its steps show a gradient of the wrong size. The decay shows a zero for none.
  const auto make = [](const std::vector<at::Tensor>& share) {
    return std::make_unique<torch::optim::SGD>(
        share, torch::optim::SGDOptions(0.1).momentum(0.9).weight_decay(0.1));
  };
  dp::DataParallel parallel(make_kit, placement, options);
  dp::ShardedOptimizer ours(parallel, make);
  const auto held = hold ? std::optional(parallel.hold_weights()) : std::nullopt;
  Net reference = make_kit();
  const auto theirs = make(reference->parameters());

  for (int round = 0; round < 6; ++round) {
    const at::Tensor first = noise({round == 4 ? 2 : 11, 4});
    const at::Tensor second = noise({7, 4});
    round % 2 == 0 ? ours.zero_grad() : parallel.module()->zero_grad(/*set_to_none=*/round != 3);
    theirs->zero_grad(/*set_to_none=*/round != 3);
    if (round % 3 == 2) {
      auto window = parallel.accumulate();
      for (const auto& x : {first, second}) window.backward(step, own(x));
      const at::Tensor sum = step(reference, first).sum;
      const at::Tensor mean = (sum + step(reference, second).sum) / (11 + 7);
      mean.backward();
      EXPECT_TRUE(close(window.finish(), mean)) << round;
    } else {
      for (const auto& x : {first, second})
        EXPECT_TRUE(close(parallel.backward(step, own(x)), reference_step(reference, step, x)))
            << round;
    }
    const double norm = torch::nn::utils::clip_grad_norm_(reference->parameters(), 0.5);
    EXPECT_NEAR(dp::clip_grad_norm(parallel.module()->parameters(), 0.5).item<double>(), norm,
                1e-9);
    // The step must start from the master's values, whatever the replicas have.
    for (const Net& net : {reference, parallel.module()}) {
      if (!hold) net->in->weight.data().mul_(0.9);
    }
    ours.step();
    theirs->step();
    EXPECT_TRUE(same_parameters(*parallel.module(), *reference)) << round;
  }
}

}  // namespace tutti::testing
