#include <gtest/gtest.h>
#include <torch/torch.h>

#include <cstdint>
#include <iostream>

#include "tutti/device/sim.h"
#include "tutti/nas/internal/search/searcher.h"

namespace tutti::nas::internal {
namespace {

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
