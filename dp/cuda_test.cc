#include <c10/cuda/CUDAFunctions.h>
#include <c10/util/ScopeExit.h>
#include <torch/torch.h>

#include "tutti/dp/clip.h"
#include "tutti/tests/support/nets.h"

namespace tutti::dp {
namespace {

class HostWaits : public testing::OnDevices {};
TUTTI_ON_DEVICES(HostWaits, testing::Hardware::kCuda, testing::Hardware::kMultiGpu);

TEST_P(HostWaits, ATrainingStepPassesLibTorchsOwnDetector) {
  DataParallel parallel(testing::make_kit, place(3));
  torch::optim::AdamW optimizer(parallel.module()->parameters());
  const auto step = [](testing::Net& net, const torch::Tensor& x) {
    return Loss{testing::normalized_loss(net, torch::dropout(x, 0.1, true)).sum, x.ne(0).sum()};
  };
  auto& detector = c10::cuda::warning_state();
  const auto restore = c10::make_scope_exit(
      [&] { detector.set_sync_debug_mode(c10::cuda::SyncDebugMode::L_DISABLED); });
  torch::Tensor loss;
  for (int round = 0; round < testing::kCheckedCalls + 2; ++round) {
    if (round == testing::kCheckedCalls)
      detector.set_sync_debug_mode(c10::cuda::SyncDebugMode::L_ERROR);
    optimizer.zero_grad();
    loss = parallel.backward(step, testing::noise({7, 4}));
    clip_grad_norm(parallel.module()->parameters(), 1);
    optimizer.step();
  }
  EXPECT_THAT(testing::error_of([&] { loss.item(); }), testing::says("synchronizing"));
}

}  // namespace
}  // namespace tutti::dp
