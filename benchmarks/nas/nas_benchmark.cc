// The steps of the differentiable searches with the `small` preset, on two replicas against one.

#include <benchmark/benchmark.h>
#include <torch/utils.h>

#include <functional>
#include <memory>
#include <stdexcept>
#include <string>

#include "tutti/benchmarks/paired.h"
#include "tutti/internal/ops/cpu/allocator.h"
#include "tutti/nas/internal/search/searcher.h"

namespace tutti::nas::internal {
namespace {

std::function<void()> make_step(Method method, const char* devices) {
  torch::manual_seed(0);
  const SearchRecipe recipe = search_preset("small", method);
  const auto searcher = std::make_shared<Searcher>(recipe, device::select(devices));
  const Batch batch{torch::randn({32, 3, 28, 28}), torch::randint(10, {32}, torch::kLong),
                    torch::arange(32)};
  // Reading a result waits for the devices.
  return [=] {
    const Noise noise =
        method == Method::kGumbel ? Noise::draw(recipe.space, recipe.rollout, 1) : Noise();
    searcher->train_logits(method == Method::kDarts2
                               ? searcher->second_order_gradient(batch, batch, noise, 0.01)
                               : searcher->first_order_gradient(batch, noise));
    searcher->train_weights(batch, noise, 0.01).skipped.item();
  };
}

void add(const std::string& name, Method method) {
  struct Hardware {
    const char *name, *two, *one;
  };
  for (const Hardware hardware : {Hardware{"Cpu", "2xcpu", "cpu"},
                                  {"Cuda", "2xcuda:0", "cuda:0"},
                                  {"MultiGpu", "cuda:0,cuda:1", "cuda:0"}}) {
    benchmark::RegisterBenchmark(name + "/" + hardware.name,
                                 [=](benchmark::State& state) {
                                   try {
                                     benchmarks::run_paired(
                                         state, make_step(method, hardware.two),
                                         {{"one_replica", make_step(method, hardware.one)}});
                                   } catch (const std::invalid_argument& error) {
                                     state.SkipWithError(error.what());
                                   }
                                 })
        ->UseRealTime()
        ->Unit(benchmark::kMillisecond)
        ->Iterations(10);
  }
}

}  // namespace
}  // namespace tutti::nas::internal

int main(int argc, char** argv) {
  using tutti::nas::internal::add;
  using tutti::nas::internal::Method;
  tutti::ops::cpu::use_mimalloc();
  add("FirstOrder", Method::kDarts);
  add("SecondOrder", Method::kDarts2);
  add("PcDarts", Method::kPcDarts);
  add("Gumbel", Method::kGumbel);
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
