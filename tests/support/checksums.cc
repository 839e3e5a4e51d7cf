#include "tutti/tests/support/checksums.h"

#include <torch/torch.h>

#include <memory>
#include <random>
#include <tuple>
#include <vector>

#include "tutti/dp/checkpoint.h"
#include "tutti/dp/clip.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/dp/sampler.h"
#include "tutti/dp/sharded_optimizer.h"

namespace tutti::testing {
namespace {

namespace nn = torch::nn;
using at::Tensor;

nn::Sequential stock_model(const ShardedRun& run) {
  nn::Sequential net(nn::Conv2d(nn::Conv2dOptions(3, run.width, 3).padding(1)));
  if (run.batch_norm) net->push_back(nn::BatchNorm2d(run.width));
  net->extend(*nn::Sequential(nn::ReLU(), nn::Dropout(0.2), nn::Flatten(),
                              nn::Linear(run.width * 25, 3 * run.width + 1)));
  if (run.batch_norm) net->push_back(nn::BatchNorm1d(3 * run.width + 1));
  net->extend(*nn::Sequential(nn::Tanh(), nn::Dropout(0.1), nn::Linear(3 * run.width + 1, 5)));
  return net;
}

std::unique_ptr<torch::optim::Optimizer> stock_adamw(const std::vector<Tensor>& parameters) {
  return std::make_unique<torch::optim::AdamW>(parameters, 1e-2);
}

}  // namespace

ShardedRun draw_sharded_run(uint64_t seed) {
  std::mt19937 random(seed);
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most); };
  ShardedRun run{.shards = up_to(11), .batch_size = up_to(20)};
  run.items = 2 * run.batch_size + up_to(3);
  run.width = up_to(9);
  run.batch_norm = up_to(3) > 1;
  run.checkpoints = up_to(3) == 1;
  run.accumulates = up_to(3) == 1;
  run.sharded_optimizer = up_to(3) == 1;
  run.all_reduce = up_to(3) == 1;
  run.micro_batch_rows = run.batch_norm || run.all_reduce ? 0 : up_to(3) - 1;
  run.bucket_bytes = int64_t{1} << up_to(14);
  run.seed = seed;
  return run;
}

std::string describe(const ShardedRun& run) {
  return c10::str("seed ", run.seed, ": ", run.shards, " shards of ", run.batch_size, " rows");
}

size_t checksum_of(const ShardedRun& run, const device::Placement& placement,
                   const dp::ProcessGroup& group) {
  torch::manual_seed(run.seed);
  const Tensor images = torch::randn({run.items, 3, 5, 5});
  const Tensor labels = torch::randint(5, {run.items});
  dp::DataParallel parallel([&] { return stock_model(run); }, placement,
                            {.micro_batch_rows = run.micro_batch_rows,
                             .bucket_bytes = run.bucket_bytes,
                             .group = group,
                             .shard_gradients = run.shard_gradients,
                             .shards = run.shards});
  // Only the first rank's seed counts.
  if (group.rank() > 0) torch::manual_seed(run.seed + group.rank());
  const auto optimizer = run.sharded_optimizer
                             ? std::make_unique<dp::ShardedOptimizer>(parallel, stock_adamw)
                             : stock_adamw(parallel.module()->parameters());
  const auto step = [&](nn::Sequential& net, const Tensor& x, const Tensor& y) {
    const auto forward = [&net](const Tensor& input) { return net->forward(input); };
    Tensor logits = run.checkpoints ? dp::checkpoint(forward, x) : forward(x);
    if (run.all_reduce) logits = logits - 0.01 * dp::all_reduce(logits.sum(0));
    const Tensor weights = x.abs().mean({1, 2, 3});
    const Tensor losses = torch::nll_loss(logits.log_softmax(1), y, {}, at::Reduction::None);
    return std::tuple(dp::Loss{(losses * weights).sum(), weights.sum()}, dp::sum(logits.sum(0)));
  };

  std::string bytes;
  const auto note = [&](const Tensor& tensor) {
    const Tensor host = tensor.detach().cpu().contiguous();
    bytes.append(static_cast<const char*>(host.data_ptr()), host.nbytes());
  };
  const auto note_both = [&](const auto& results) {
    note(std::get<0>(results));
    note(std::get<1>(results));
  };
  const dp::Sampler sampler(run.items, {.batch_size = run.batch_size, .shards = run.shards}, group);
  const auto of = [](const Tensor& all, const std::vector<int64_t>& items) {
    return all.index_select(0, torch::tensor(items, torch::kLong));
  };
  for (const auto& items : sampler.batches(0)) {
    optimizer->zero_grad();
    if (run.accumulates) {
      auto window = parallel.accumulate();
      for (const double scale : {1.0, 0.7, 1.3})
        note_both(window.backward(step, scale * of(images, items), of(labels, items)));
      note(window.finish());
    } else {
      note_both(parallel.backward(step, of(images, items), of(labels, items)));
    }
    note(dp::clip_grad_norm(parallel.module()->parameters(), 0.5));
    optimizer->step();
  }
  parallel.module()->eval();
  for (const auto& items : sampler.batches(1))
    note_both(parallel.evaluate(step, of(images, items), of(labels, items)));

  for (const Tensor& tensor : parallel.module()->parameters()) note(tensor);
  for (const Tensor& tensor : parallel.module()->buffers()) note(tensor);
  const auto own = sampler.batches(2)[0];
  const Tensor outputs = parallel.forward(of(images, own)).detach().cpu();
  for (const auto& part :
       group.all_gather({static_cast<const char*>(outputs.data_ptr()), outputs.nbytes()}))
    bytes += part;
  return std::hash<std::string>()(bytes);
}

}  // namespace tutti::testing
