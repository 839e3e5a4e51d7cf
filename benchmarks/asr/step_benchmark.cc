// The counter vs_NAME is NAME's time over the wrapper's, so above 1 the wrapper is faster.

#include <benchmark/benchmark.h>
#include <torch/cuda.h>

#include <functional>
#include <future>

#include "tutti/benchmarks/asr/step.h"
#include "tutti/benchmarks/own_thread.h"
#include "tutti/benchmarks/paired.h"
#include "tutti/device/policy.h"

namespace tutti::benchmarks {
namespace {

void two_replicas(benchmark::State& state) {
  const StepOptions options{.frames = state.range(0), .masked_batch_norm = state.range(1) != 0};
  OwnThread ours(2, [&] { return wrapped_step(options, device::select("2xcpu")); });
  OwnThread one(1, [&] { return plain_step(options, at::kCPU); });
  OwnThread two(2, [&] { return plain_step(options, at::kCPU); });
  // Two unrelated one-thread steps at once take no longer than one only if the cores are whole.
  OwnThread other(1, [&] { return plain_step(options, at::kCPU); });
  const auto side_by_side = [&] {
    std::future<void> done = std::async(std::launch::async, std::ref(other));
    one();
    done.get();
  };
  run_paired(state, std::ref(ours),
             {{"one_thread", std::ref(one)},
              {"two_threads", std::ref(two)},
              {"side_by_side", side_by_side}});
}
BENCHMARK(two_replicas)
    ->Name("ConformerStep/TwoReplicas")
    ->ArgNames({"frames", "masked"})
    ->Args({16, 0})
    ->Args({16, 1})
    ->Iterations(40)
    ->Unit(benchmark::kMillisecond);

void one_replica(benchmark::State& state) {
  OwnThread ours(1, [] { return wrapped_step({}, device::select("cpu")); });
  OwnThread plain(1, [] { return plain_step({}, at::kCPU); });
  run_paired(state, std::ref(ours), {{"plain", std::ref(plain)}});
}
BENCHMARK(one_replica)
    ->Name("ConformerStep/OneReplica")
    ->Iterations(40)
    ->Unit(benchmark::kMillisecond);

// Eight shards have eight rows each.
void fixed_shards(benchmark::State& state) {
  const auto step_with = [&](int64_t shards) {
    return [shards, frames = state.range(0)] {
      return wrapped_step({.rows = 64, .frames = frames, .shards = shards},
                          device::select("2xcpu"));
    };
  };
  OwnThread without(2, step_with(0));
  OwnThread two(2, step_with(2));
  OwnThread eight(2, step_with(8));
  run_paired(state, std::ref(without),
             {{"two_shards", std::ref(two)}, {"eight_shards", std::ref(eight)}});
}
BENCHMARK(fixed_shards)
    ->Name("ConformerStep/Shards")
    ->ArgName("frames")
    ->Arg(16)
    ->Arg(64)
    ->Iterations(20)
    ->Unit(benchmark::kMillisecond);

void one_gpu(benchmark::State& state) {
  const StepOptions options{.rows = 64, .frames = 256};
  const device::Placement gpu = device::select("cuda:0");
  run_paired(state, wrapped_step(options, gpu), {{"plain", plain_step(options, gpu.devices[0])}});
}

}  // namespace
}  // namespace tutti::benchmarks

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (torch::cuda::is_available()) {
    benchmark::RegisterBenchmark("ConformerStep/OneReplicaCuda", tutti::benchmarks::one_gpu)
        ->Iterations(40)
        ->Unit(benchmark::kMillisecond);
  }
  return benchmark::RunSpecifiedBenchmarks() > 0 ? 0 : 1;
}
