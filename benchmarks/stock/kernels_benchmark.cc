// Our products and convolutions against the libraries inside LibTorch. The counter vs_NAME is
// NAME's time over ours, and gflops is our rate. ATEN_CPU_CAPABILITY=avx2 ONEDNN_MAX_CPU_ISA=AVX2
// holds all sides to AVX2.
//
//   ./bazelw run //benchmarks/stock:kernels

#include <ATen/CPUFunctions.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/convolution_backward_compositeexplicitautograd_dispatch.h>
#include <ATen/ops/convolution_compositeexplicitautograd_dispatch.h>
#include <benchmark/benchmark.h>
#include <torch/torch.h>

#include <functional>
#include <vector>

#include "tutti/benchmarks/instruction_set.h"
#include "tutti/benchmarks/paired.h"
#include "tutti/internal/ops/cpu/product/packed_linear.h"
#include "tutti/internal/ops/linear.h"
#include "tutti/kernels/stock.h"

namespace tutti::benchmarks {
namespace {

using torch::Tensor;

void note_rate(benchmark::State& state, double multiplications) {
  state.counters["gflops"] = 2e-6 * multiplications / state.counters["ours_ms"].value;
}

// LibTorch has no C++ functions for oneDNN's layers.
c10::IValue call(const char* name, std::vector<c10::IValue> arguments) {
  c10::Dispatcher::singleton().findSchemaOrThrow(name, "").callBoxed(arguments);
  return arguments[0];
}

void onednn_linear(const Tensor& x, const c10::IValue& weight) {
  call("mkldnn::_linear_pointwise",
       {x, weight, {}, "none", c10::List<std::optional<at::Scalar>>(), ""});
}

void product(benchmark::State& state) {
  const Tensor x = torch::randn({state.range(0), state.range(1)}),
               weight = torch::randn({state.range(2), state.range(1)});
  run_paired(state, [&] { ops::tiled_linear(x, weight); },
             {{"mkl", [&] { at::cpu::mm(x, weight.t()); }},
              {"onednn", [&] { onednn_linear(x, weight); }}});
  note_rate(state, static_cast<double>(x.numel() * weight.size(0)));
}

// Both sides rearrange the weights once. There are so many that they come from memory.
void packed_product(benchmark::State& state) {
  constexpr int kLayers = 8;
  const Tensor x = torch::randn({state.range(0), state.range(1)}),
               weight = torch::randn({state.range(2), state.range(1)});
  std::vector<ops::PackedLinear> ours;
  std::vector<c10::IValue> theirs;
  for (int i = 0; i < kLayers; ++i) {
    ours.emplace_back(weight, Tensor(), ops::Packing::kFloat32);
    theirs.push_back(call("mkldnn::_reorder_linear_weight", {weight, x.size(0)}));
  }
  run_paired(state,
             [&] {
               for (const auto& layer : ours) layer(x);
             },
             {{"onednn", [&] {
                 for (const auto& layer : theirs) onednn_linear(x, layer);
               }}});
  note_rate(state, static_cast<double>(kLayers * x.numel() * weight.size(0)));
}

struct Layer {
  std::vector<int64_t> x, weight;
  int64_t stride = 1;
  bool transposed = false;
  int64_t groups = 1;
};

// Both passes. oneDNN has the default layout, and under vs_last the channels last.
void convolution(benchmark::State& state, const Layer& layer) {
  namespace plain = at::compositeexplicitautograd;
  const Tensor x = torch::randn(layer.x), weight = torch::randn(layer.weight);
  const auto each_axis = [&](int64_t value) { return std::vector(x.dim() - 2, value); };
  const auto stride = each_axis(layer.stride), padding = each_axis((weight.size(-1) - 1) / 2),
             ones = each_axis(1), zeros = each_axis(0);
  const auto passes = [&](decltype(at::convolution)* forward,
                          decltype(at::convolution_backward)* backward, const Tensor& in,
                          const Tensor& taps) {
    return [&, forward, backward, in, taps] {
      const Tensor y =
          forward(in, taps, {}, stride, padding, ones, layer.transposed, zeros, layer.groups);
      backward(y, in, taps, {}, stride, padding, ones, layer.transposed, zeros, layer.groups,
               {true, true, false});
    };
  };
  const auto last = [](const Tensor& t) { return t.movedim(1, -1).contiguous().movedim(-1, 1); };
  run_paired(
      state, passes(at::convolution, at::convolution_backward, x, weight),
      {{"onednn", passes(plain::convolution, plain::convolution_backward, x, weight)},
       {"last", passes(plain::convolution, plain::convolution_backward, last(x), last(weight))}});
  const Tensor coarse = layer.transposed ? x
                                         : at::convolution(x, weight, {}, stride, padding, ones,
                                                           false, zeros, layer.groups);
  note_rate(state,
            3.0 * static_cast<double>(coarse.numel()) * static_cast<double>(weight[0].numel()));
}

void register_all() {
  constexpr int kRounds = 15;
  for (const auto& sizes : std::vector<std::vector<int64_t>>{{1, 1024, 1024},
                                                             {64, 64, 64},
                                                             {32, 512, 2048},
                                                             {4096, 64, 256},
                                                             {1024, 512, 128},
                                                             {768, 128, 8193},
                                                             {1024, 1024, 1024}})
    benchmark::RegisterBenchmark("Product", product)->Args(sizes)->Iterations(kRounds);
  for (const auto& sizes : std::vector<std::vector<int64_t>>{
           {63, 1024, 4096}, {150, 1024, 4096}, {150, 4096, 1024}, {375, 1024, 4096}})
    benchmark::RegisterBenchmark("Packed", packed_product)->Args(sizes)->Iterations(kRounds);
  for (const Layer& layer : std::vector<Layer>{{{16, 3, 64, 64}, {32, 3, 3, 3}},
                                               {{8, 8, 64, 64}, {8, 8, 3, 3}},
                                               {{16, 64, 28, 28}, {64, 64, 3, 3}},
                                               {{16, 512, 7, 7}, {512, 512, 3, 3}},
                                               {{16, 64, 28, 28}, {128, 64, 3, 3}, 2},
                                               {{16, 64, 16, 16}, {64, 32, 4, 4}, 2, true},
                                               {{16, 256, 14, 14}, {1024, 256, 1, 1}},
                                               {{64, 256, 4, 4}, {768, 256, 1, 1}},
                                               {{16, 96, 28, 28}, {96, 1, 7, 7}, 1, false, 96},
                                               {{8, 128, 1000}, {128, 128, 5}},
                                               {{2, 16, 24, 24, 24}, {16, 16, 3, 3, 3}}}) {
    const auto name =
        c10::str("Convolution/", c10::Join("x", layer.x), "/", c10::Join("x", layer.weight), "/",
                 layer.stride, layer.transposed ? "/transposed" : "");
    benchmark::RegisterBenchmark(name, convolution, layer)->Iterations(kRounds);
  }
}

}  // namespace
}  // namespace tutti::benchmarks

int main(int argc, char** argv) {
  tutti::benchmarks::follow_libtorchs_instruction_set();
  tutti::kernels::accelerate_stock_layers();
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  tutti::benchmarks::register_all();
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
