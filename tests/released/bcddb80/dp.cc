#include <gtest/gtest.h>
#include <torch/nn.h>
#include <torch/optim.h>
#include <torch/types.h>

#include <cstdint>
#include <memory>
#include <sstream>
#include <tuple>
#include <utility>
#include <vector>

#include "tutti/dp/clip.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/dp/options.h"
#include "tutti/dp/sampler.h"
#include "tutti/dp/sharded_optimizer.h"
#include "tutti/dp/sync_batch_norm.h"
#include "tutti/dp/torchscript.h"
#include "tutti/dp/verify.h"

namespace {

namespace dp = tutti::dp;
using torch::Tensor;
using tutti::device::select;

struct NetImpl : torch::nn::Module {
  NetImpl() { to(torch::kDouble); }
  Tensor forward(const Tensor& x) { return stock(own(linear(x)).tanh()) * gain; }

  torch::nn::Linear linear = register_module("linear", torch::nn::Linear(3, 2));
  dp::SyncBatchNorm own = register_module("own", dp::SyncBatchNorm(2));
  torch::nn::BatchNorm1d stock = register_module("stock", torch::nn::BatchNorm1d(2));
  double gain = 1;
};
TORCH_MODULE(Net);

Net make() {
  torch::manual_seed(0);
  return Net();
}

dp::Loss loss_of(Net& net, const Tensor& x) {
  return {.sum = net(x).exp().sum(), .count = x.size(0)};
}

bool close(const Tensor& a, const Tensor& b) { return a.allclose(b, 1e-9, 1e-9); }

class Released : public testing::Test {
 protected:
  bool gradients_agree() {
    return close(parallel.module()->linear->weight.grad(), plain->linear->weight.grad());
  }

  Net plain = make();
  dp::DataParallel<Net> parallel{make, select("2xcpu")};
  const Tensor x = torch::randn({7, 3}, torch::kDouble);
  const dp::Split split = dp::Split::sizes({2, 5});
};

TEST_F(Released, Construction) {
  dp::DataParallel automatic(make);
  dp::DataParallel by_device([](c10::Device) { return std::make_shared<NetImpl>(); },
                             select("2xcpu"));
  EXPECT_EQ(by_device.size(), 2);
  automatic = std::move(parallel);
  EXPECT_EQ(automatic.devices(), select("2xcpu").devices);
  EXPECT_EQ(std::as_const(automatic).module()->gain, 1);
}

TEST_F(Released, ForwardAndApply) {
  plain->gain = 2;
  parallel.for_each_replica([](Net& net) { net->gain = 2; });
  const Tensor y = plain(x);
  const auto call = [](Net& net, const Tensor& rows) { return net(rows); };
  for (const Tensor& other :
       {parallel.forward(split, x), parallel.apply(call, x), parallel.apply(split, call, x)}) {
    EXPECT_TRUE(close(other, y));
  }
  y.exp().sum().backward();
  parallel.forward(x).exp().sum().backward();
  EXPECT_TRUE(gradients_agree());
  EXPECT_TRUE(close(parallel.apply(loss_of, x), y.exp().sum() / 7));
  parallel.apply([](Net&, const Tensor&) { dp::barrier(); }, x);
  const auto centre = [](Net&, const Tensor& rows) {
    return rows - dp::all_reduce(rows.sum(0)) / dp::all_gather(rows).size(0);
  };
  EXPECT_TRUE(close(parallel.apply(centre, x), x - x.mean(0)));
}

TEST_F(Released, Backward) {
  const Tensor loss = loss_of(plain, x).mean();
  (2 * loss).backward();
  EXPECT_TRUE(close(parallel.backward(loss_of, x), loss));
  const auto [mean, extra] = parallel.backward(
      split, [](Net& net, const Tensor& rows) { return std::tuple(loss_of(net, rows), rows); }, x);
  EXPECT_TRUE(close(mean, loss) && extra.equal(x));
  EXPECT_TRUE(gradients_agree());
}

TEST_F(Released, Accumulate) {
  const Tensor loss = loss_of(plain, x).mean();
  loss.backward();
  dp::Window<Net> window = parallel.accumulate();
  EXPECT_TRUE(close(window.backward(loss_of, x), loss));
  window.backward(split, loss_of, x);
  EXPECT_TRUE(close(window.finish(), loss));
  EXPECT_TRUE(gradients_agree());
}

TEST_F(Released, Options) {
  const dp::Options in_order{dp::BatchNorm::kWholeBatch, 1.5, 2, 3, {}};
  EXPECT_TRUE(in_order.pad_value == 1.5 && in_order.micro_batch_rows == 2 &&
              in_order.bucket_bytes == 3);
  dp::DataParallel named(make, select("2xcpu"),
                         {.batch_norm = dp::BatchNorm::kPerShard,
                          .pad_value = -1,
                          .micro_batch_rows = 2,
                          .bucket_bytes = 64,
                          .group = dp::ProcessGroup::from_environment()});
  const Tensor ragged = named.apply(
      [](Net&, const Tensor& rows) { return torch::ones({rows.size(0), rows.size(0)}); }, x);
  EXPECT_EQ(ragged.sum().item<float>(), 6 * 2 + 1 - 1);
}

TEST_F(Released, ClipAndShardedOptimizer) {
  loss_of(plain, x).mean().backward();
  parallel.backward(loss_of, x);
  EXPECT_NEAR(dp::clip_grad_norm(parallel.module()->parameters(), 0.1).item<double>(),
              torch::nn::utils::clip_grad_norm_(plain->parameters(), 0.1), 1e-9);
  const dp::ShardedOptimizer::Factory factory = [](const std::vector<Tensor>& share) {
    return std::make_unique<torch::optim::SGD>(share, 0.1);
  };
  dp::ShardedOptimizer optimizer(parallel, factory);
  for (torch::optim::Optimizer* shard : optimizer.shards()) {
    shard->param_groups()[0].options().set_lr(0.5);
  }
  optimizer.step();
  torch::optim::SGD(plain->parameters(), 0.5).step();
  EXPECT_TRUE(close(parallel.module()->linear->weight, plain->linear->weight));
  optimizer.zero_grad();
  EXPECT_FALSE(parallel.module()->linear->weight.grad().defined());
}

TEST_F(Released, Sampler) {
  using Batches = std::vector<std::vector<int64_t>>;
  const dp::SamplerOptions in_order{2, false, 7};
  EXPECT_EQ(dp::Sampler(3, in_order).batches(0), (Batches{{0, 1}, {2}}));
  const dp::Sampler shuffled(3, {.batch_size = 3, .shuffle = true, .seed = 1}, dp::ProcessGroup());
  const std::vector<int64_t> batch = shuffled.batches(1).at(0);
  EXPECT_EQ(batch.size(), 3);
  EXPECT_EQ(dp::rank_share(batch, {}), batch);
  EXPECT_EQ(dp::rank_share(batch, {}, dp::Split::by_cost({1, 2, 3})), batch);
}

TEST_F(Released, MaskedBatchNorm) {
  dp::SyncBatchNorm norm(torch::nn::BatchNormOptions(3).affine(false));
  norm->to(torch::kDouble);
  const Tensor y = norm(x, torch::arange(7) < 5);
  EXPECT_TRUE(close(y.slice(0, 0, 5), norm(x.slice(0, 0, 5))));
  EXPECT_EQ(y[6].abs().sum().item<double>(), 0);
  std::ostringstream text;
  norm->pretty_print(text);
  EXPECT_FALSE(text.str().empty());
}

TEST_F(Released, Verify) {
  EXPECT_TRUE(dp::verify(parallel, x).agrees);
  EXPECT_TRUE(static_cast<bool>(dp::verify(parallel, loss_of, x)));
  const dp::Report report =
      dp::verify(parallel, [](Net& net, const Tensor& rows) { return net(rows) / rows.max(); }, x);
  std::ostringstream text;
  text << report;
  EXPECT_FALSE(report.agrees);
  EXPECT_EQ(text.str(), report.text);
}

TEST_F(Released, TorchScript) {
  dp::DataParallel script(
      [] {
        torch::jit::Module module("Scale");
        module.register_parameter("weight", torch::full({1}, 2.0), /*is_buffer=*/false);
        module.define("def forward(self, x, bias):\n  return x * self.weight + bias\n");
        return module;
      },
      select("2xcpu"));
  EXPECT_TRUE(close(script.forward(x, dp::shared(x[0])).toTensor(), 2 * x + x[0]));
}

}  // namespace
