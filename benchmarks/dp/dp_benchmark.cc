#include <benchmark/benchmark.h>
#include <torch/torch.h>

#include <string>

#include "tutti/dp/apply/parallel_apply.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/dp/transfer/gather.h"
#include "tutti/dp/transfer/replicate.h"
#include "tutti/dp/transfer/scatter.h"

// What each part of dp costs by itself.
namespace tutti::dp {
namespace {

using Body = void (*)(benchmark::State&, const device::Placement&);

// 64 parameters of a million numbers in all.
torch::nn::Sequential make_net() {
  torch::nn::Sequential net;
  for (int i = 0; i < 32; ++i) net->push_back(torch::nn::Linear(176, 176));
  return net;
}

void wait_for(const device::Placement& placement) {
  for (const auto device : placement.devices) {
    if (device.is_cuda()) torch::cuda::synchronize(device.index());
  }
}

template <class Step>
void measure(benchmark::State& state, const device::Placement& placement, const Step& step) {
  step();
  for ([[maybe_unused]] auto round : state) {
    step();
    wait_for(placement);
  }
}

void empty_parallel_apply(benchmark::State& state, const device::Placement& placement) {
  Workers workers(placement);
  measure(state, placement, [&] { parallel_apply(workers, [] {}); });
}

void replicate_once(benchmark::State& state, const device::Placement& placement) {
  measure(state, placement, [&] { replicate(make_net, placement); });
}

void refresh(benchmark::State& state, const device::Placement& placement) {
  auto replicas = replicate(make_net, placement);
  measure(state, placement, [&] { replicas.refresh(); });
}

void scatter_4mb(benchmark::State& state, const device::Placement& placement) {
  const std::tuple batch(torch::randn({64, 16384}), torch::ones({64}));
  measure(state, placement, [&] { scatter(batch, placement); });
}

void gather_4mb(benchmark::State& state, const device::Placement& placement) {
  const auto shards = scatter(std::tuple(torch::randn({64, 16384}), torch::ones({64})), placement);
  measure(state, placement, [&] { gather(shards, placement.devices[0]); });
}

// One row a replica, so that the wrapper's own work dominates.
void smallest_backward(benchmark::State& state, const device::Placement& placement) {
  DataParallel parallel(make_net, placement);
  const auto x = torch::randn({2, 176});
  measure(state, placement, [&] {
    parallel.module()->zero_grad();
    parallel.backward(
        [](auto& net, const torch::Tensor& own) {
          return Loss{net->forward(own).sum(), own.size(0)};
        },
        x);
  });
}

void add(const std::string& name, Body body) {
  const std::pair<const char*, const char*> placements[] = {
      {"Cpu", "2xcpu"}, {"Cuda", "2xcuda:0"}, {"MultiGpu", "cuda:0,cuda:1"}};
  for (const auto& [hardware, spec] : placements) {
    benchmark::RegisterBenchmark(name + "/" + hardware,
                                 [=](benchmark::State& state) {
                                   try {
                                     body(state, device::select(spec));
                                   } catch (const std::invalid_argument& error) {
                                     state.SkipWithError(error.what());
                                   }
                                 })
        ->UseRealTime()
        ->Unit(benchmark::kMicrosecond);
  }
}

}  // namespace
}  // namespace tutti::dp

int main(int argc, char** argv) {
  namespace dp = tutti::dp;
  dp::add("EmptyParallelApply", dp::empty_parallel_apply);
  dp::add("Replicate", dp::replicate_once);
  dp::add("Refresh", dp::refresh);
  dp::add("Scatter", dp::scatter_4mb);
  dp::add("Gather", dp::gather_4mb);
  dp::add("SmallestBackward", dp::smallest_backward);
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
