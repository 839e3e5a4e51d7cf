#include <unistd.h>

#include <cmath>
#include <filesystem>

#include "tutti/dp/sharded_optimizer.h"
#include "tutti/tests/processes/fixture.h"
#include "tutti/train/checkpoints.h"
#include "tutti/train/loss_scaler.h"
#include "tutti/train/optimizers.h"

// The parts of //train that involve other ranks.
namespace tutti::dp {
namespace {

std::unique_ptr<torch::optim::Optimizer> fused_adamw(const std::vector<at::Tensor>& share) {
  return std::make_unique<train::AdamW>(share, 0.1);
}

TEST_F(Ranks, AllSkipAStepThatOverflowedInOneRanksShare) {
  DataParallel parallel(testing::make_kit, placement_, {.group = group(), .shard_gradients = true});
  ShardedOptimizer optimizer(parallel, fused_adamw);
  train::LossScaler scaler({.initial_scale = 8}, group());
  for (const bool overflows : {false, true}) {
    optimizer.zero_grad();
    parallel.backward(testing::normalized_loss, share(testing::noise({7, 4})));
    for (auto* shard : optimizer.shards()) {
      for (const at::Tensor& own : shard->param_groups()[0].params()) {
        if (overflows && is_last() && own.grad().defined()) own.mutable_grad().fill_(INFINITY);
      }
    }
    EXPECT_EQ(scaler.unscale(parallel.module()->parameters()), !overflows);
  }
  EXPECT_EQ(scaler.scale(), 4);
}

TEST_F(Ranks, TheirCheckpointResumesOnThemAndAlone) {
  const std::filesystem::path folder =
      ::testing::TempDir() + "/checkpoints" + group().all_gather(std::to_string(getpid()))[0];
  const auto x = testing::noise({7, 4});
  // Returns a random number and the model, both after one step from the checkpoint.
  const auto run = [&](const ProcessGroup& ranks, bool saves) {
    DataParallel parallel(testing::make_kit, placement_, {.group = ranks});
    ShardedOptimizer optimizer(parallel, fused_adamw);
    train::Checkpoints checkpoints(folder, ranks);
    checkpoints.add("model", *parallel.module()).add("optimizer", optimizer);
    const auto step = [&] {
      optimizer.zero_grad();
      parallel.backward(testing::plain_loss, ranks.size() > 1 ? share(x) : x);
      optimizer.step();
    };
    torch::manual_seed(saves ? ranks.rank() : 99);
    EXPECT_EQ(checkpoints.resume().step, saves ? 0 : 1);
    if (saves) {
      step();
      checkpoints.save({.step = 1});
      EXPECT_THAT(testing::error_of([&] { checkpoints.save({}); }), testing::says("later step"));
    }
    step();
    return std::pair(torch::rand({}).item<double>(), parallel.module());
  };
  const auto [drawn, unbroken] = run(group(), true);
  const auto [drawn_again, resumed] = run(group(), false);
  EXPECT_EQ(drawn_again, drawn);
  EXPECT_TRUE(testing::same_parameters(*resumed, *unbroken, 0));
  EXPECT_TRUE(testing::same_parameters(*run({}, false).second, *unbroken));
}

}  // namespace
}  // namespace tutti::dp
