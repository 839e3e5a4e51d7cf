#include "tutti/benchmarks/asr/step.h"

#include <torch/optim/adamw.h>
#include <torch/utils.h>

#include <memory>

#include "tutti/asr/conformer.h"
#include "tutti/asr/internal/encoder/blocks.h"
#include "tutti/dp/data_parallel.h"

namespace tutti::benchmarks {
namespace {

using asr::internal::ConformerBlocks;

constexpr int64_t kWidth = 144;

ConformerBlocks make_model(const StepOptions& options) {
  torch::manual_seed(0);
  return ConformerBlocks(asr::ConformerOptions{
      .width = kWidth, .layers = 4, .dropout = 0, .masked_batch_norm = options.masked_batch_norm});
}

struct Batch {
  Batch(const StepOptions& options, c10::Device device)
      : x(torch::randn({options.rows, options.frames, kWidth}, device)),
        y(torch::randn_like(x)),
        lengths(torch::full({options.rows}, options.frames, x.options().dtype(torch::kLong))) {}

  at::Tensor x;
  at::Tensor y;
  at::Tensor lengths;
};

dp::Loss loss(ConformerBlocks& net, const at::Tensor& x, const at::Tensor& y,
              const at::Tensor& lengths) {
  return {.sum = (net(x, lengths) - y).square().sum(), .count = y.numel()};
}

// Reading a weight waits for the update.
void finish(const torch::optim::Optimizer& optimizer) {
  optimizer.param_groups().back().params().back().detach()[0].item();
}

}  // namespace

std::function<void()> plain_step(const StepOptions& options, c10::Device device) {
  ConformerBlocks net = make_model(options);
  net->to(device);
  const auto optimizer = std::make_shared<torch::optim::AdamW>(net->parameters());
  return [net, optimizer, batch = Batch(options, device)]() mutable {
    optimizer->zero_grad();
    (loss(net, batch.x, batch.y, batch.lengths).sum / batch.y.numel()).backward();
    optimizer->step();
    finish(*optimizer);
  };
}

std::function<void()> wrapped_step(const StepOptions& options, const device::Placement& placement,
                                   const dp::ProcessGroup& group) {
  const auto parallel = std::make_shared<dp::DataParallel<ConformerBlocks>>(
      [&] { return make_model(options); }, placement,
      dp::Options{.batch_norm = options.per_shard_batch_norm ? dp::BatchNorm::kPerShard
                                                             : dp::BatchNorm::kWholeBatch,
                  .group = group,
                  .shards = options.shards});
  const auto optimizer = std::make_shared<torch::optim::AdamW>(parallel->module()->parameters());
  return [parallel, optimizer, batch = Batch(options, placement.devices.front())] {
    optimizer->zero_grad();
    parallel->backward(loss, batch.x, batch.y, batch.lengths);
    optimizer->step();
    finish(*optimizer);
  };
}

int64_t step_parameters() {
  int64_t count = 0;
  for (const at::Tensor& weight : make_model({})->parameters()) count += weight.numel();
  return count;
}

}  // namespace tutti::benchmarks
