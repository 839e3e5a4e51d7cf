#include <ATen/core/Tensor.h>
#include <ATen/ops/ones.h>
#include <benchmark/benchmark.h>
#include <torch/cuda.h>

#include <optional>
#include <string>
#include <vector>

#include "tutti/device/policy.h"
#include "tutti/device/to_device.h"

namespace tutti::device {
namespace {

void Select(benchmark::State& state, const char* spec) {
  for ([[maybe_unused]] auto _ : state) benchmark::DoNotOptimize(select(spec));
}
BENCHMARK_CAPTURE(Select, auto, "auto");
BENCHMARK_CAPTURE(Select, list, "cpu,7xcpu");

struct Batch {
  std::vector<at::Tensor> features;
  std::optional<at::Tensor> mask;
  std::string name;
};

// Five tensors of `rows` KiB each.
Batch make_batch(int64_t rows) {
  const auto tensor = [rows] { return at::ones({rows, 256}); };
  return {{tensor(), tensor(), tensor(), tensor()}, tensor(), "batch"};
}

// Nothing is copied, so this is the cost of walking the value.
void ToDeviceCpu(benchmark::State& state) {
  const Batch batch = make_batch(1);
  const c10::Device cpu(c10::kCPU);
  for ([[maybe_unused]] auto _ : state) benchmark::DoNotOptimize(to_device(batch, cpu));
}
BENCHMARK(ToDeviceCpu);

void ToDeviceCuda(benchmark::State& state) {
  if (!torch::cuda::is_available()) {
    state.SkipWithError("there is no GPU on this machine, or no CUDA in this build");
    return;
  }
  const c10::Device gpu = select("cuda").devices[0];
  const Batch batch = make_batch(state.range(0));
  // The first copy starts CUDA.
  to_device(batch, gpu);
  for ([[maybe_unused]] auto _ : state) {
    benchmark::DoNotOptimize(to_device(batch, gpu));
    torch::cuda::synchronize(gpu.index());
  }
  state.SetBytesProcessed(state.iterations() * 5 * state.range(0) * 1024);
}
BENCHMARK(ToDeviceCuda)->Arg(1)->Arg(4096)->UseRealTime();

}  // namespace
}  // namespace tutti::device
