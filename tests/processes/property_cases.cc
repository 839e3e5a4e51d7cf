#include <torch/torch.h>

#include <chrono>
#include <thread>

#include "tutti/dp/data_parallel.h"
#include "tutti/tests/processes/fixture.h"
#include "tutti/tests/property/check.h"
#include "tutti/tests/support/checks.h"
#include "tutti/tests/support/devices.h"

namespace tutti::dp {
namespace {

class PropertyRanks : public testing::OnDevices {
 protected:
  void SetUp() override {
    OnDevices::SetUp();
    ASSERT_GT(group().size(), 1) << "start this under a launcher";
  }
};
TUTTI_ON_DEVICES(PropertyRanks, testing::Hardware::kCpu, testing::Hardware::kSim);

TEST_P(PropertyRanks, AnyModelAndSharesOfTheBatchGiveOneAnswer) {
  // Each number of ranks and kind of hardware gets cases of its own.
  const auto series =
      10 * static_cast<uint64_t>(group().size()) + static_cast<uint64_t>(GetParam());
  testing::property::check_cases(
      {.first_seed = series * 1000000, .cases = 25, .place = place, .group = group()});
}

TEST_P(PropertyRanks, IndependentCallsAreDifferentiatedInOneOrderWhateverTheTiming) {
  DataParallel parallel([] { return torch::nn::Linear(2, 1); }, place(1),
                        {.group = group(), .same_batch_on_all_ranks = true});
  const auto x = torch::ones({4, 2});
  const auto on_device = parallel.forward(x).sum();
  const auto on_host = parallel.forward(x).cpu().sum();
  // Autograd has a thread for each device, so each rank holds up another one.
  (group().rank() == 0 ? on_host : on_device).register_hook([](const torch::Tensor&) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  });
  (on_host + on_device.cpu()).backward();
  EXPECT_TRUE(testing::close(parallel.module()->weight.grad(), torch::full({1, 2}, 8.0)));
}

}  // namespace
}  // namespace tutti::dp
