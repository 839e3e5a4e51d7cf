// A student with checkpointed blocks learns from the labels that there are, and on every row from a
// teacher whose weights are a moving average of its own. The program trains with plain LibTorch and
// with Tutti, and compares. The argument is a device spec, `auto` by default.
//
//   ./bazelw run //examples:distillation -- 2xcpu
//   ./bazelw run //dp:launch -- --nproc=3 -- bazel-bin/examples/distillation cpu

#include <torch/torch.h>

#include <vector>

#include "tutti/device/policy.h"
#include "tutti/dp/checkpoint.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/dp/losses.h"
#include "tutti/examples/comparison.h"

namespace dp = tutti::dp;
namespace nn = torch::nn;
namespace F = torch::nn::functional;
using examples::share;
using torch::Tensor;

constexpr int64_t kClasses = 5;
constexpr int64_t kUnlabelled = -1;

// [rows, 4, height, width] -> the same shape.
struct BlockImpl : nn::Module {
  Tensor forward(const Tensor& x) { return x + norm(conv(x)).relu(); }

  nn::Conv2d conv =
      register_module("conv", nn::Conv2d(nn::Conv2dOptions(4, 4, 3).padding(1).bias(false)));
  nn::BatchNorm2d norm = register_module("norm", nn::BatchNorm2d(4));
};
TORCH_MODULE(Block);

// Images [rows, 4, height, width] -> logits [rows, kClasses].
struct NetImpl : nn::Module {
  explicit NetImpl(bool checkpoints) : checkpoints(checkpoints) {
    for (int i = 0; i < 3; ++i) blocks.push_back(register_module(c10::str("block", i), Block()));
    to(torch::kDouble);
  }
  Tensor forward(Tensor x) {
    // The backward pass runs a checkpointed block again, but BatchNorm's statistics move only once.
    for (Block& block : blocks) x = checkpoints ? dp::checkpoint(block, x) : block(x);
    return head(x.mean({2, 3}));
  }

  bool checkpoints;
  std::vector<Block> blocks;
  nn::Linear head = register_module("head", nn::Linear(4, kClasses));
};
TORCH_MODULE(Net);

struct Batch {
  // The teacher sees the clean images, and the student the noisy ones.
  Tensor clean, noisy, labels;
};

// Moves the teacher's weights by `rate` towards the student's, and copies BatchNorm's statistics.
void follow(Net& teacher, const Net& student, double rate) {
  const torch::NoGradGuard no_grad;
  const auto weights = student->named_parameters(), buffers = student->named_buffers();
  for (auto& weight : teacher->named_parameters()) weight->lerp_(weights[weight.key()], rate);
  for (auto& buffer : teacher->named_buffers()) buffer->copy_(buffers[buffer.key()]);
}

void start_teacher(Net& teacher, const Net& student) {
  follow(teacher, student, 1);
  teacher->eval();
  for (Tensor& weight : teacher->parameters()) weight.requires_grad_(false);
}

examples::Outcome train_plain(const std::vector<Batch>& batches) {
  torch::manual_seed(1);
  Net student(/*checkpoints=*/false), teacher(/*checkpoints=*/false);
  start_teacher(teacher, student);
  torch::optim::Adam optimizer(student->parameters(), 1e-2);
  const auto options = F::CrossEntropyFuncOptions().ignore_index(kUnlabelled);

  examples::Outcome outcome;
  for (const auto& [clean, noisy, labels] : batches) {
    optimizer.zero_grad();
    const Tensor logits = student(noisy);
    const Tensor loss =
        F::cross_entropy(logits, labels, options) + 0.5 * F::mse_loss(logits, teacher(clean));
    loss.backward();
    optimizer.step();
    follow(teacher, student, 0.1);
    outcome.losses.push_back(loss);
  }
  outcome.add(*student);
  outcome.add(*teacher);
  return outcome;
}

examples::Outcome train_with_tutti(const std::vector<Batch>& batches,
                                   const tutti::device::Placement& placement,
                                   const dp::ProcessGroup& group) {
  torch::manual_seed(1);
  dp::DataParallel student([] { return Net(/*checkpoints=*/true); }, placement, {.group = group});
  dp::DataParallel teacher([] { return Net(/*checkpoints=*/false); }, placement, {.group = group});
  // Changing a master is enough: the replicas take its tensors and mode at the start of each call.
  start_teacher(teacher.module(), student.module());
  torch::optim::Adam optimizer(student.module()->parameters(), 1e-2);
  const auto options = F::CrossEntropyFuncOptions().ignore_index(kUnlabelled);

  // The first term is a mean over the labelled rows, and the second over all logits. Each is
  // divided by its own count in the whole batch, so a shard may have no label at all.
  const auto loss_fn = [&](Net& net, Tensor clean, Tensor noisy, Tensor labels) {
    const Tensor logits = net(noisy);
    return dp::from_mean(F::cross_entropy(logits, labels, options),
                         dp::class_count(labels, options)) +
           0.5 * dp::from_mean(F::mse_loss(logits, teacher.forward(clean)), logits.numel());
  };

  examples::Outcome outcome;
  for (const auto& [clean, noisy, labels] : batches) {
    optimizer.zero_grad();
    const Tensor loss =
        student.backward(loss_fn, share(clean, group), share(noisy, group), share(labels, group));
    optimizer.step();
    follow(teacher.module(), student.module(), 0.1);
    outcome.losses.push_back(loss);
  }
  outcome.add(*student.module());
  outcome.add(*teacher.module());
  return outcome;
}

int main(int argc, char** argv) {
  const auto group = dp::ProcessGroup::from_environment();
  const auto placement = tutti::device::select(argc > 1 ? argv[1] : "auto");

  // Every rank draws the whole batch, so the numbers do not depend on how it is split.
  torch::manual_seed(0);
  std::vector<Batch> batches;
  for (const int64_t rows : examples::kBatchSizes) {
    const Tensor images = torch::randn({rows, 4, 6, 6}, torch::kDouble);
    const Tensor labels = torch::randint(kClasses, {rows}, torch::kLong);
    batches.push_back({.clean = images,
                       .noisy = images + 0.3 * torch::randn_like(images),
                       .labels = labels.masked_fill(torch::arange(rows) % 2 == 1, kUnlabelled)});
  }

  const auto plain = train_plain(batches);
  return examples::compare(plain, train_with_tutti(batches, placement, group), group);
}
