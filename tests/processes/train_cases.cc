#include <unistd.h>

#include <cmath>
#include <filesystem>

#include "tutti/dp/models/saving.h"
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

// The same on every rank.
std::filesystem::path folder_for(const char* name) {
  return ::testing::TempDir() + "/" + name + group().all_gather(std::to_string(getpid()))[0];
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
  const std::filesystem::path folder = folder_for("resumed");
  const auto x = testing::noise({7, 4});
  // Returns a random number and the model, both after one step from the checkpoint.
  const auto run = [&](const ProcessGroup& ranks, bool saves) {
    DataParallel parallel(testing::make_kit, placement_, {.group = ranks});
    const std::unique_ptr<torch::optim::Optimizer> own =
        ranks.size() > 1 ? std::make_unique<ShardedOptimizer>(parallel, fused_adamw)
                         : fused_adamw(parallel.module()->parameters());
    torch::optim::Optimizer& optimizer = *own;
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
  EXPECT_TRUE(testing::same_parameters(*run(ProcessGroup::alone(), false).second, *unbroken));
}

struct AbortedNccl final : c10d::Backend {
  AbortedNccl() : Backend(0, 2) {}
  c10d::ErrorType getError() override { return error; }
  c10d::ErrorType error = c10d::ErrorType::SUCCESS;
};

TEST_F(Ranks, NothingIsSavedIfOneRankHasBadStateOrAFailedSum) {
  const std::filesystem::path folder = folder_for("refused");
  DataParallel parallel(testing::make_kit, placement_, {.group = group()});
  ShardedOptimizer optimizer(parallel, fused_adamw);
  train::Checkpoints checkpoints(folder, group());
  checkpoints.add("model", *parallel.module()).add("optimizer", optimizer);
  parallel.backward(testing::plain_loss, share(testing::noise({7, 4})));
  optimizer.step();
  const auto refusal = [&] { return testing::error_of([&] { checkpoints.save({}); }); };

  const auto nccl = c10::make_intrusive<AbortedNccl>();
  models::nccl_groups_of(group())->add(nccl);
  if (is_last()) nccl->error = c10d::ErrorType::TIMEOUT;
  EXPECT_THAT(refusal(), testing::says("NCCL", "nothing was saved"));
  nccl->error = c10d::ErrorType::SUCCESS;

  auto& options = optimizer.param_groups()[0].options();
  if (is_last()) options.set_lr(0.5);
  EXPECT_THAT(refusal(), testing::says("Step the scheduler"));
  options.set_lr(0.5);

  if (is_last()) {
    auto& shard = dynamic_cast<train::AdamW&>(*optimizer.shards()[0]);
    shard.state_of(shard.param_groups()[0].params()[0]).at("exp_avg").fill_(NAN);
  }
  EXPECT_THAT(refusal(), testing::says("exp_avg'", "not finite"));
  group().barrier();
  EXPECT_THAT(testing::error_of([&] {
                train::Checkpoints(folder / std::to_string(group().rank()))
                    .add("optimizer", optimizer)
                    .save({});
              }),
              testing::says("needs their group"));
  EXPECT_THAT(testing::error_of(
                  [&] { checkpoints.require_same("--size", is_last() ? "1" : "2").resume(); }),
              testing::says("rank 0 has --size 2"));
  EXPECT_EQ(train::Checkpoints(folder, group()).saved_setting("--size"), std::nullopt);
  EXPECT_FALSE(std::filesystem::exists(folder / "checkpoint-00000000.safetensors"));
}

}  // namespace
}  // namespace tutti::dp
