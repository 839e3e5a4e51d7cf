// The counter vs_NAME is NAME's time over ours, so above 1 ours is faster.

#include <benchmark/benchmark.h>
#include <torch/torch.h>

#include <cstdint>
#include <string>
#include <vector>

#include "tutti/asr/internal/heads/ctc.h"
#include "tutti/asr/internal/heads/transducer_head.h"
#include "tutti/benchmarks/paired.h"
#include "tutti/internal/ops/transducer_lattice.h"
#include "tutti/kernels/transducer_loss.h"

namespace tutti::benchmarks {
namespace {

using torch::Tensor;

constexpr int64_t kRows = 8;
constexpr int64_t kFrames = 200;
constexpr int64_t kTokens = 40;
constexpr int64_t kClasses = 256;
constexpr int64_t kWidth = 144;

struct Batch {
  explicit Batch(torch::Device device)
      : targets(torch::randint(kClasses - 1, {kRows, kTokens}).to(device)),
        frames(torch::full({kRows}, kFrames, targets.options())),
        lengths(torch::full({kRows}, kTokens, targets.options())) {}

  Tensor targets;
  Tensor frames;
  Tensor lengths;
};

// Reading the gradient waits for the device.
void differentiate(const Tensor& losses, const Tensor& input) {
  torch::autograd::grad({losses.sum()}, {input})[0].flatten()[0].item();
}

// Against LibTorch's log-softmax in front of the same lattice.
void loss(benchmark::State& state, torch::Device device) {
  const Batch batch(device);
  const Tensor logits =
      torch::randn({kRows, kFrames, kTokens + 1, kClasses}, device).requires_grad_();
  const Tensor labels = torch::constant_pad_nd(batch.targets, {0, 1});
  const Tensor moves = torch::stack({torch::full_like(labels, kClasses - 1), labels}, 2)
                           .unsqueeze(1)
                           .expand({-1, kFrames, -1, -1});
  const auto unfused = [&] {
    differentiate(
        ops::lattice_loss(logits.log_softmax(3).gather(3, moves), batch.frames, batch.lengths),
        logits);
  };
  run_paired(state,
             [&] {
               differentiate(
                   kernels::transducer_loss(logits, batch.targets, batch.frames, batch.lengths),
                   logits);
             },
             {{"unfused", unfused}});
}

asr::internal::TransducerHeadImpl make_head() {
  return asr::internal::TransducerHeadImpl({.encoder = {.width = kWidth}, .classes = kClasses});
}

// Against holding the whole joint tensor.
void joint(benchmark::State& state, torch::Device device) {
  const Batch batch(device);
  auto head = make_head();
  head.to(device);
  const Tensor encoded = torch::randn({kRows, kFrames, kWidth}, device).requires_grad_();
  const std::vector<int64_t> frames(kRows, kFrames);
  const std::vector<int64_t> lengths(kRows, kTokens);
  const auto finish = [&](const Tensor& losses) {
    losses.sum().backward();
    encoded.grad().flatten()[0].item();
  };
  const auto whole = [&] {
    finish(kernels::transducer_loss(head.logits(encoded, batch.targets, lengths), batch.targets,
                                    batch.frames, batch.lengths));
  };
  run_paired(state, [&] { finish(head.loss(encoded, frames, batch.targets, lengths)); },
             {{"whole", whole}});
}

// Greedy, against a beam of 8. The blank's bias makes the random head emit about as seldom as a
// trained one.
void search(benchmark::State& state, asr::internal::Head& head, torch::Device device) {
  const torch::NoGradGuard no_grad;
  head.eval();
  head.parameters().back()[-1] += 2;
  head.to(device);
  const Tensor encoded = torch::randn({kRows, kFrames, kWidth}, device);
  const std::vector<int64_t> frames(kRows, kFrames);
  run_paired(state, [&] { head.decode(encoded, frames, 1); },
             {{"beam8", [&] { head.decode(encoded, frames, 8); }}});
}

void ctc_search(benchmark::State& state, torch::Device device) {
  asr::internal::CtcHeadImpl head(kWidth, kClasses);
  search(state, head, device);
}

void transducer_search(benchmark::State& state, torch::Device device) {
  auto head = make_head();
  search(state, head, device);
}

void add(const std::string& name, void (*body)(benchmark::State&, torch::Device)) {
  const auto on = [&](const char* suffix, torch::Device device) {
    benchmark::RegisterBenchmark(name + suffix, body, device)
        ->Iterations(40)
        ->Unit(benchmark::kMillisecond);
  };
  on("/Cpu", torch::kCPU);
  if (torch::cuda::is_available()) on("/Cuda", torch::kCUDA);
}

}  // namespace
}  // namespace tutti::benchmarks

int main(int argc, char** argv) {
  namespace benchmarks = tutti::benchmarks;
  benchmark::Initialize(&argc, argv);
  benchmarks::add("TransducerLoss", benchmarks::loss);
  benchmarks::add("JointAndLoss", benchmarks::joint);
  benchmarks::add("CtcSearch", benchmarks::ctc_search);
  benchmarks::add("TransducerSearch", benchmarks::transducer_search);
  return benchmark::RunSpecifiedBenchmarks() > 0 ? 0 : 1;
}
