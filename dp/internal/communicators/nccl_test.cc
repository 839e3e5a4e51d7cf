#include "tutti/dp/internal/communicators/nccl.h"

#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/torch.h>

#include <chrono>
#include <thread>

#include "tutti/tests/support/checks.h"
#include "tutti/tests/support/devices.h"

namespace tutti::dp::internal {
namespace {

using std::chrono::milliseconds;

class Nccl : public testing::OnDevices {
 protected:
  static std::vector<c10::Device> devices() {
    return place(GetParam() == testing::Hardware::kCuda ? 1 : 2).devices;
  }
};
TUTTI_ON_DEVICES(Nccl, testing::Hardware::kCuda, testing::Hardware::kMultiGpu);

TEST_P(Nccl, ReducesAndBroadcastsEveryGradientType) {
  const auto communicator = make_nccl_communicator(devices(), milliseconds(60000));
  for (const auto dtype : {torch::kHalf, torch::kBFloat16, torch::kFloat, torch::kDouble}) {
    const auto values = torch::arange(64, dtype);
    std::vector<torch::Tensor> tensors;
    for (const auto device : devices()) tensors.push_back(values.to(device));
    communicator->reduce(tensors)();
    communicator->broadcast(tensors, 0)();
    for (const auto& tensor : tensors)
      EXPECT_TRUE(testing::close(tensor, values * static_cast<double>(tensors.size()), 0));
  }
}

TEST_P(Nccl, ATimeOutBecomesAnException) {
  const auto communicator = make_nccl_communicator(devices(), milliseconds(100));
  std::vector<torch::Tensor> tensors;
  for (const auto device : devices()) tensors.push_back(torch::ones({8}, device));
  const auto stream = c10::cuda::getCurrentCUDAStream(0);
  const auto stall = [](void*) { std::this_thread::sleep_for(milliseconds(1500)); };
  ASSERT_EQ(cudaLaunchHostFunc(stream, stall, nullptr), cudaSuccess);
  const auto wait = communicator->reduce(tensors);
  stream.synchronize();
  EXPECT_THAT(testing::error_of(wait), testing::says("NCCL timed out after 100 ms"));
  EXPECT_THAT(testing::error_of([&] { communicator->reduce(tensors); }),
              testing::says("timed out"));
}

}  // namespace
}  // namespace tutti::dp::internal
