// What dp::checkpoint costs and saves in a training step of a 12-block transformer.
//
// vs_checkpoints is the time of a step with checkpoints over that of a step without, on the CPU.
// The peaks are the most that a step holds on a simulated device beyond the weights. That is the
// activations, and the gradients too, which checkpoints cannot shrink.

#include <benchmark/benchmark.h>
#include <torch/torch.h>

#include <cstdint>
#include <string>
#include <vector>

#include "tutti/benchmarks/paired.h"
#include "tutti/device/policy.h"
#include "tutti/device/sim.h"
#include "tutti/dp/checkpoint.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/internal/ops/cpu/allocator.h"

namespace tutti::benchmarks {
namespace {

namespace nn = torch::nn;
using torch::Tensor;

// BERT's proportions at a third of its width: heads of 64, and a hidden layer of four widths.
constexpr int kBlocks = 12;
constexpr int64_t kWidth = 256;
constexpr int64_t kTokens = 128;
constexpr int64_t kRows = 4;

// [tokens, rows, width] -> the same shape.
struct TransformerImpl : nn::Module {
  explicit TransformerImpl(bool checkpoints) : checkpoints(checkpoints) {
    const auto options = nn::TransformerEncoderLayerOptions(kWidth, kWidth / 64)
                             .dim_feedforward(4 * kWidth)
                             .dropout(0.1);
    for (int i = 0; i < kBlocks; ++i)
      blocks.push_back(register_module(std::to_string(i), nn::TransformerEncoderLayer(options)));
  }
  Tensor forward(Tensor x) {
    for (auto& block : blocks) x = checkpoints ? dp::checkpoint(block, x) : block(x);
    return x;
  }

  bool checkpoints;
  std::vector<nn::TransformerEncoderLayer> blocks;
};
TORCH_MODULE(Transformer);

// Its optimizer is the cheapest one, so that it does not dilute the ratio.
class Training {
 public:
  Training(const char* devices, bool checkpoints)
      : parallel_([=] { return Transformer(checkpoints); }, device::select(devices)),
        optimizer_(parallel_.module()->parameters(), 1e-3) {}

  void step() {
    parallel_.backward(
        [](Transformer& net, const Tensor& x, const Tensor& y) {
          return dp::from_mean(torch::mse_loss(net(x), y), y.numel());
        },
        dp::along(1, inputs_), dp::along(1, targets_));
    optimizer_.step();
    optimizer_.zero_grad();
  }

 private:
  dp::DataParallel<Transformer> parallel_;
  torch::optim::SGD optimizer_;
  Tensor inputs_ = torch::randn({kTokens, kRows, kWidth});
  Tensor targets_ = torch::randn({kTokens, kRows, kWidth});
};

double peak_mib(bool checkpoints) {
  Training training("sim:0", checkpoints);
  const c10::Device sim = device::select("sim:0").devices[0];
  device::sim::reset();
  const int64_t before = device::sim::allocated_bytes(sim);
  training.step();
  return static_cast<double>(device::sim::peak_bytes(sim) - before) / (1 << 20);
}

void checkpointing(benchmark::State& state) {
  const double plain_peak = peak_mib(/*checkpoints=*/false);
  const double checkpoints_peak = peak_mib(/*checkpoints=*/true);
  state.counters["peak_plain_MiB"] = plain_peak;
  state.counters["peak_checkpoints_MiB"] = checkpoints_peak;
  state.counters["peak_ratio"] = checkpoints_peak / plain_peak;

  Training plain("cpu", /*checkpoints=*/false), checkpointed("cpu", /*checkpoints=*/true);
  run_paired(state, [&] { plain.step(); }, {{"checkpoints", [&] { checkpointed.step(); }}});
}

}  // namespace
}  // namespace tutti::benchmarks

int main(int argc, char** argv) {
  tutti::ops::cpu::use_mimalloc();
  benchmark::RegisterBenchmark("Transformer/Cpu", tutti::benchmarks::checkpointing)
      ->Iterations(40)
      ->UseRealTime()
      ->Unit(benchmark::kMillisecond);
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
