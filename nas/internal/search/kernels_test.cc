#include <gtest/gtest.h>
#include <torch/torch.h>

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <vector>

#include "tutti/device/sim.h"
#include "tutti/nas/internal/data/feed.h"
#include "tutti/nas/internal/search/searcher.h"
#include "tutti/tests/support/devices.h"
#include "tutti/tests/support/kernel_switch.h"

namespace tutti::nas::internal {
namespace {

using torch::Tensor;

Tensor joined(const std::vector<Tensor>& tensors) {
  return torch::nn::utils::parameters_to_vector(tensors).detach().cpu();
}

class SearchKernels : public testing::OnDevices {
  const testing::KernelSwitch kernels_{"1"};
};
TUTTI_ON_DEVICES(SearchKernels, testing::Hardware::kSim, testing::Hardware::kCuda);

// At this rate two free runs drift apart, even on the CPU. So each step starts from the CPU's
// state, and rounding cannot add up.
TEST_P(SearchKernels, TakeEachOfTheCpusFirstTwentyStepsAtThePresetsRate) {
  const ImageSet set = shuffled(read_images({}, Part::kTrain, 0), /*seed=*/0, /*most=*/2 * 20 * 6);
  const Feed feed(set, Scaling::of(set));
  const auto batches = feed.batches(6);
  SearchRecipe recipe = search_preset("demo", Method::kDarts);
  recipe.space.nodes = 2;
  recipe.weights.shape.channels = 4;
  recipe.weights.shape.classes = std::ssize(set.classes);
  recipe.weights.shape.input_channels = set.pixels.size(3);
  Searcher cpu(recipe, device::select("cpu")), ours(recipe, place(2));
  double worst_loss = 0, worst_update = 0;
  for (int step = 0; step < 20; ++step) {
    SCOPED_TRACE(step);
    const std::string folder =
        ::testing::TempDir() + "/" + std::to_string(static_cast<int>(GetParam()));
    train::Checkpoints from(folder), to(folder);
    cpu.add_to(from);
    ours.add_to(to);
    from.save({.step = step});
    to.resume();
    const auto weights = [](Searcher& searcher) {
      return joined(searcher.model()->supernet->parameters());
    };
    const auto logits = [](Searcher& searcher) {
      return joined(searcher.model()->controller->parameters());
    };
    const Tensor old_weights = weights(cpu), old_logits = logits(cpu);
    const auto take_step = [&](Searcher& searcher) {
      const Tensor valid = searcher.first_order_gradient(feed.take(batches[20 + step]), {});
      searcher.train_logits(valid);
      const auto result =
          searcher.train_weights(feed.take(batches[step]), {}, recipe.weights.schedule.peak);
      return joined({valid, result.loss});
    };
    const Tensor expected = take_step(cpu);
    const auto loss_error = (take_step(ours) / expected - 1).abs().max().item<double>();
    // A ReLU or a maximum that tips the other way changes a gradient by more than it does the loss.
    const Tensor update_errors =
        torch::stack({(weights(ours) - weights(cpu)).norm() / (weights(cpu) - old_weights).norm(),
                      (logits(ours) - logits(cpu)).norm() / (logits(cpu) - old_logits).norm()});
    const auto update_error = update_errors.max().item<double>();
    EXPECT_LT(loss_error, 1e-3);
    EXPECT_LT(update_error, 1e-2) << update_errors;
    worst_loss = std::max(worst_loss, loss_error);
    worst_update = std::max(worst_update, update_error);
  }
  std::cout << "The largest errors: " << worst_loss << " of a loss, " << worst_update
            << " of an update\n";
}

// A first-order step of the paper's search net: the logits, and then the weights. It has all its
// cells and edges, but few channels and pixels, which do not change the count.
int64_t launches_in_step(c10::ScalarType type) {
  SearchRecipe recipe = search_preset("cifar10", Method::kDarts);
  recipe.weights.shape.channels = 2;
  Searcher searcher(recipe, device::select("sim:0"), {.dtype = type});
  const Batch batch{torch::randn({2, 3, 8, 8}, type), torch::randint(10, {2}, torch::kLong),
                    torch::arange(2)};
  device::sim::reset();
  searcher.train_logits(searcher.first_order_gradient(batch, {}));
  searcher.train_weights(batch, {}, 0.025);
  return device::sim::counters().launches;
}

TEST(Launches, KernelsHalveThoseOfADartsStep) {
  // No kernel takes float64.
  const int64_t plain = launches_in_step(torch::kDouble), fused = launches_in_step(torch::kFloat);
  std::cout << "A DARTS step: " << fused << " launches, and " << plain << " without kernels\n";
  EXPECT_LE(2 * fused, plain);
  // So that more launches without kernels cannot loosen the limit.
  EXPECT_LE(2 * fused, 55'415);
}

}  // namespace
}  // namespace tutti::nas::internal
