// Tutti's int8 linear layer against LibTorch's, which is FBGEMM's, at the sizes of a Parakeet's
// feed-forward layers. The counter vs_NAME is NAME's time over ours, so above 1 ours is faster.

#include <ATen/core/dispatch/Dispatcher.h>
#include <benchmark/benchmark.h>
#include <torch/torch.h>

#include <cstdint>
#include <vector>

#include "tutti/benchmarks/paired.h"
#include "tutti/internal/ops/cpu/product/packed_linear.h"

namespace tutti::benchmarks {
namespace {

using torch::Tensor;

constexpr int64_t kInputs = 1024;
constexpr int64_t kOutputs = 4096;
// Enough that the weights come from memory, as they do in the model.
constexpr int kLayers = 16;

// LibTorch has no C++ functions for its quantised layers.
c10::IValue call(const char* name, std::vector<c10::IValue> arguments) {
  c10::Dispatcher::singleton().findSchemaOrThrow(name, "").callBoxed(arguments);
  return arguments[0];
}

struct Layer {
  explicit Layer(const Tensor& weight) : ours(weight, {}, ops::Packing::kInt8) {
    const Tensor scales = weight.abs().amax(1) / 127;
    const Tensor rounded = torch::quantize_per_channel(
        weight, scales, torch::zeros({kOutputs}, torch::kLong), /*axis=*/0, torch::kQInt8);
    dynamic = call("quantized::linear_prepack", {rounded, c10::IValue()});
  }

  ops::PackedLinear ours;
  c10::IValue dynamic;
};

void products(benchmark::State& state) {
  std::vector<Layer> layers;
  for (int i = 0; i < kLayers; ++i) layers.emplace_back(torch::randn({kOutputs, kInputs}));
  const Tensor x = torch::randn({state.range(0), kInputs});
  const auto ours = [&] {
    for (const Layer& layer : layers) layer.ours(x);
  };
  const auto dynamic = [&] {
    for (const Layer& layer : layers)
      call("quantized::linear_dynamic", {x, layer.dynamic, /*reduce_range=*/true});
  };
  run_paired(state, ours, {{"linear_dynamic", dynamic}});
}

}  // namespace
}  // namespace tutti::benchmarks

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  // The frames of 5, 12 and 30 seconds.
  benchmark::RegisterBenchmark("Int8Products", tutti::benchmarks::products)
      ->ArgsProduct({{63, 150, 375}})
      ->Iterations(40)
      ->Unit(benchmark::kMillisecond);
  return benchmark::RunSpecifiedBenchmarks() > 0 ? 0 : 1;
}
