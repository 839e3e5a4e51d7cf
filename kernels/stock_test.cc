#include "tutti/kernels/stock.h"

#include <c10/core/CPUAllocator.h>
#include <gtest/gtest.h>
#include <torch/torch.h>

#include <string>

#include "tutti/device/policy.h"
#include "tutti/dp/checkpoint.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/tests/support/checks.h"
#include "tutti/tests/support/checksums.h"

// By default the sanitizers end the program when memory is refused.
extern "C" const char* __asan_default_options() { return "allocator_may_return_null=1"; }
extern "C" const char* __tsan_default_options() { return "allocator_may_return_null=1"; }

namespace tutti::kernels {
namespace {

namespace nn = torch::nn;
using torch::Tensor;

nn::Sequential make_net() {
  return nn::Sequential(nn::Conv2d(3, 8, 3), nn::BatchNorm2d(8), nn::Tanh(), nn::Conv2d(8, 12, 3),
                        nn::BatchNorm2d(12), nn::Conv2d(nn::Conv2dOptions(12, 12, 3).groups(12)),
                        nn::AvgPool2d(2), nn::Flatten(), nn::Linear(12 * 5 * 5, 4));
}

dp::Loss squares(nn::Sequential& net, const Tensor& x) {
  return {net->forward(x).square().sum(), x.size(0)};
}

// One test, since the call lasts as long as the process.
TEST(AccelerateStockLayers, ChangesNothingUntilItIsCalledAndKeepsOneAnswer) {
  const Tensor x = torch::randn({9, 3, 16, 16}), leaf = torch::ones({4, 100}).requires_grad_();
  torch::manual_seed(0);
  nn::Sequential plain = make_net();
  (plain->forward(x).square().sum() / 9).backward();
  EXPECT_EQ(torch::dropout(leaf, 0.5, true).grad_fn()->name(), "MulBackward0");
  EXPECT_EQ(c10::GetCPUAllocator(), c10::GetDefaultCPUAllocator());
  const auto ask_for_4_terabytes = [] {
    const std::string error = testing::error_of([] { torch::empty({int64_t{1} << 40}); });
    return error.substr(0, error.find('\n'));
  };
  const std::string refusal = ask_for_4_terabytes();
  void* early = c10::GetCPUAllocator()->raw_allocate(100);

  EXPECT_EQ(testing::warnings_of(accelerate_stock_layers), "");
  accelerate_stock_layers();
  EXPECT_NE(torch::dropout(leaf, 0.5, true).grad_fn()->name(), "MulBackward0");
  EXPECT_NE(c10::GetCPUAllocator(), c10::GetDefaultCPUAllocator());
  c10::GetCPUAllocator()->raw_deallocate(early);
  EXPECT_EQ(ask_for_4_terabytes(), refusal);
  c10::GetCPUAllocator()->raw_deallocate(c10::GetCPUAllocator()->raw_allocate(size_t{1} << 30));

  for (const char* devices : {"cpu", "2xcpu", "3xcpu"}) {
    torch::manual_seed(0);
    dp::DataParallel parallel(make_net, device::select(devices));
    parallel.backward(squares, x);
    EXPECT_TRUE(testing::same_gradients(*parallel.module(), *plain, 1e-4)) << devices;
    EXPECT_TRUE(testing::same_buffers(*parallel.module(), *plain, 1e-5)) << devices;
  }

  // Replicas draw masks of their own, and a checkpoint draws the same again.
  dp::DataParallel dropout([] { return nn::Dropout(0.5); }, device::select("2xcpu"));
  const auto drop = [](nn::Dropout& net, const Tensor& in) {
    return dp::checkpoint([&net](const Tensor& t) { return net(t).square(); }, in);
  };
  const Tensor y = dropout.apply(drop, leaf);
  y.sum().backward();
  EXPECT_FALSE(y[0].equal(y[2]));
  EXPECT_TRUE(leaf.grad().equal(2 * y));

  const auto bits = [&](const char* devices) {
    torch::manual_seed(0);
    const auto make = [] {
      nn::Sequential net = make_net();
      net->push_back(nn::Dropout(0.2));
      return net;
    };
    dp::DataParallel parallel(make, device::select(devices), {.shards = 4});
    parallel.backward(squares, x);
    return parallel.module()->parameters()[0].grad();
  };
  EXPECT_TRUE(bits("cpu").equal(bits("3xcpu")));
  EXPECT_EQ(testing::checksum_of({}, device::select("cpu")),
            testing::checksum_of({}, device::select("4xcpu")));
}

}  // namespace
}  // namespace tutti::kernels
