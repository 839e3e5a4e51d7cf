#include <torch/torch.h>

#include "tutti/dp/sync_batch_norm.h"
#include "tutti/tests/support/nets.h"

namespace tutti::dp {
namespace {

using testing::close;
using testing::error_of;
using testing::make_kit;
using testing::Net;
using testing::noise;
using testing::normalized_loss;
using testing::same_buffers;
using testing::same_gradients;
using testing::says;
using torch::Tensor;
namespace nn = torch::nn;

class Normalization : public testing::OnDevices {
 protected:
  // Two steps through backward(), then two through forward().
  template <class Layer>
  static void expect_matches(const Layer& prototype, at::IntArrayRef shape, int replicas) {
    const auto make = [&] {
      Layer layer(prototype->options);
      layer->to(torch::kDouble);
      return layer;
    };
    DataParallel parallel(make, place(replicas));
    auto reference = make();
    const auto step = [](Layer& net, const Tensor& x) { return testing::squares(net(x).sin()); };
    for (int round = 0; round < 4; ++round) {
      // A large mean shows any cancellation.
      const auto x = (noise(shape) + 1000).requires_grad_();
      round < 2 ? void(parallel.backward(step, x)) : parallel.apply(step, x).backward();
      const auto gradient = std::exchange(x.mutable_grad(), {});
      step(reference, x).mean().backward();
      EXPECT_TRUE(close(gradient, x.grad()));
      EXPECT_TRUE(same_gradients(*parallel.module(), *reference));
      EXPECT_TRUE(same_buffers(*parallel.module(), *reference));
      EXPECT_TRUE(parallel.module()->is_training());
    }
  }
};
TUTTI_ON_ALL_DEVICES(Normalization);

TEST_P(Normalization, StockLayersNormalizeByTheWholeBatchEvenWithOneRowShards) {
  for (const int replicas : {2, 5, 7}) {
    expect_matches(nn::BatchNorm1d(3), {5, 3}, replicas);
    expect_matches(nn::BatchNorm1d(nn::BatchNormOptions(3).momentum(std::nullopt).affine(false)),
                   {5, 3}, replicas);
    expect_matches(nn::BatchNorm1d(nn::BatchNormOptions(3).track_running_stats(false)), {5, 3},
                   replicas);
    expect_matches(nn::BatchNorm2d(2), {5, 2, 3, 2}, replicas);
    expect_matches(nn::BatchNorm3d(2), {5, 2, 1, 1, 1}, replicas);
  }
}

TEST_P(Normalization, InstanceNormStaysWithinItsRow) {
  expect_matches(nn::InstanceNorm1d(3), {5, 3, 6}, 3);
  expect_matches(
      nn::InstanceNorm1d(nn::InstanceNormOptions(3).affine(true).track_running_stats(true)),
      {5, 3, 6}, 3);
}

TEST_P(Normalization, StatisticsReachAnIdleMaster) {
  DataParallel parallel(make_kit, place(3));
  auto reference = make_kit();
  testing::expect_step_matches(parallel, reference, normalized_loss, noise({5, 4}),
                               Split::sizes({0, 1, 4}));
}

TEST_P(Normalization, AShardWhoseLossIsAConstantStillGetsTheOthersGradient) {
  DataParallel parallel(make_kit, place(2));
  auto reference = make_kit();
  const auto x = noise({6, 4});
  parallel.backward(
      [](Net& net, const Tensor& own) {
        const auto loss = normalized_loss(net, own);
        return replica_index() == 0 ? loss : Loss{torch::zeros_like(loss.sum), 0};
      },
      x);
  testing::squares(reference->normalized(x).slice(0, 0, 3)).mean().backward();
  EXPECT_TRUE(same_gradients(*parallel.module(), *reference));
}

TEST_P(Normalization, EvalInsideTheFunctionIsRespected) {
  DataParallel parallel(make_kit, place(2));
  auto reference = make_kit();
  const auto step = [](Net& net, const Tensor& x) { return net->eval(), normalized_loss(net, x); };
  testing::expect_step_matches(parallel, reference, step, noise({2, 4}));
  EXPECT_FALSE(parallel.module()->norm->is_training());
}

TEST_P(Normalization, PerShardStatisticsAreMergedByCount) {
  for (const int64_t micro : {0, 3}) {
    DataParallel parallel(make_kit, place(2),
                          {.batch_norm = BatchNorm::kPerShard, .micro_batch_rows = micro});
    const auto x = noise({8, 4});
    parallel.backward(Split::sizes({6, 2}), normalized_loss, x);
    auto by_shard = make_kit();
    for (const auto& shard : x.split(micro > 0 ? 3 : 6))
      (normalized_loss(by_shard, shard).sum / 8).backward();
    EXPECT_TRUE(same_gradients(*parallel.module(), *by_shard));
    auto whole = make_kit();
    whole->normalized(x);
    EXPECT_TRUE(same_buffers(*parallel.module(), *whole));
  }
}

TEST_P(Normalization, ErrorsNameThePerShardOptionWhereItIsTheRemedy) {
  const auto branch = [](Net& net, const Tensor& x) {
    return replica_index() == 1 ? normalized_loss(net, x) : testing::plain_loss(net, x);
  };
  const auto x = noise({6, 4});
  EXPECT_THAT(error_of([&] { DataParallel(make_kit, place(2)).backward(branch, x); }),
              says("BatchNorm", "has finished", "kPerShard"));
  EXPECT_THAT(
      error_of([&] {
        DataParallel(make_kit, place(2), {.micro_batch_rows = 2}).backward(normalized_loss, x);
      }),
      says("micro-batches", "kPerShard"));

  DataParallel parallel(make_kit, place(2), {.batch_norm = BatchNorm::kPerShard});
  parallel.backward(branch, x);
  auto reference = make_kit();
  reference->normalized(x.slice(0, 3));
  EXPECT_TRUE(same_buffers(*parallel.module(), *reference));
  EXPECT_THAT(error_of([&] { parallel.backward(normalized_loss, noise({2, 4})); }),
              says("single row", "kWholeBatch"));
}

TEST_P(Normalization, UsesThatTheReplicasCannotShareAreRefused) {
  DataParallel parallel(
      [] {
        nn::ModuleList layers(nn::BatchNorm1d(4), nn::BatchNorm1d(4));
        return layers.ptr();
      },
      place(2));
  const auto run = [&](const std::function<Tensor(nn::ModuleListImpl&, Tensor)>& fn) {
    return error_of([&] {
      parallel.apply([&](auto& net, const Tensor& x) { return fn(*net, x); }, torch::randn({4, 4}));
    });
  };
  EXPECT_THAT(run([](nn::ModuleListImpl& net, const Tensor& x) {
                return net.at<nn::BatchNorm1dImpl>(replica_index()).forward(x);
              }),
              says("'0.running_mean'", "'1.running_mean'", "kPerShard"));
  EXPECT_THAT(run([](auto&, const Tensor& x) { return nn::BatchNorm1d(4)(x.cpu()); }),
              says("no buffers of this replica"));
  EXPECT_THAT(run([](auto&, const Tensor& x) {
                return torch::batch_norm(x.unsqueeze(0), {}, {}, {}, {}, true, 0, 1e-5, false);
              }),
              says("instance_norm"));
}

TEST_P(Normalization, SyncBatchNormEqualsStockBatchNormOnTheValidValues) {
  const auto make = [] {
    SyncBatchNorm layer(3);
    layer->to(torch::kDouble);
    return layer;
  };
  const auto mask = torch::arange(4) < torch::tensor({4, 0, 1, 3, 2}).unsqueeze(1);
  const auto x = noise({5, 3, 4}).masked_fill(~mask.unsqueeze(1), NAN);
  const auto valid = [&](const Tensor& padded) {
    return padded.cpu().transpose(1, 2).index({mask});
  };
  nn::BatchNorm1d stock(3);
  stock->to(torch::kDouble);
  const auto expected = stock(valid(x));
  expected.sin().sum().backward();

  auto bare = make();
  EXPECT_TRUE(close(valid(bare(x, mask)), expected));
  for (const int replicas : {1, 2, 5}) {
    DataParallel parallel(make, place(replicas));
    const auto [loss, y] = parallel.backward(
        [](SyncBatchNorm& net, const Tensor& own, const Tensor& own_mask) {
          const auto output = net(own, own_mask);
          return std::tuple(Loss{output.sin().sum(), replica_index() == 0 ? 1 : 0}, output);
        },
        x, mask);
    EXPECT_TRUE(close(valid(y), expected));
    EXPECT_TRUE(close(loss, expected.sin().sum()));
    EXPECT_TRUE(same_gradients(*parallel.module(), *stock));
    EXPECT_TRUE(same_buffers(*parallel.module(), *stock));
  }
  bare->eval();
  stock->eval();
  EXPECT_TRUE(close(valid(bare(x, mask)), stock(valid(x))));
  EXPECT_THAT(error_of([&] { bare(x, mask.t()); }), says("[5, 4]", "[4, 5]"));
}

}  // namespace
}  // namespace tutti::dp
