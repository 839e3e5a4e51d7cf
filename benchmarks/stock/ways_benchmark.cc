// What other ways to train cost beside DataParallel::backward, on the stock models.
//
// vs_other is the time of a step over that through backward(). Under Forward/ the step calls
// forward() and differentiates an ordinary loss. Under Shards/ it has Options::shards, and both
// sides have at least 8 rows for each shard. The last lines sum up the cases that ran.
//
//   ./bazelw run //benchmarks/stock:ways -- --benchmark_filter=Forward/medium

#include <benchmark/benchmark.h>
#include <torch/torch.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>
#include <iostream>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tutti/benchmarks/own_thread.h"
#include "tutti/benchmarks/paired.h"
#include "tutti/benchmarks/stock/models.h"
#include "tutti/device/policy.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/kernels/stock.h"
#include "tutti/train/optimizers.h"

namespace tutti::benchmarks {
namespace {

using stock_models::Task;
using torch::Tensor;
using torch::nn::Sequential;

constexpr int64_t kShards = 8;
constexpr int64_t kRowsInShard = 8;

struct Way {
  const char* name = "Backward";
  bool through_forward = false;
  int64_t shards = 0;
  int rounds = 0;
};

dp::Loss summed_loss(Sequential& net, const Tensor& x, const Tensor& y) {
  return {torch::cross_entropy_loss(net->forward(x), y, {}, at::Reduction::Sum), y.numel()};
}

// Takes `steps` steps at each call.
OwnThread::Step training(const Task& task, const Way& way, const int& steps) {
  const auto parallel = std::make_shared<dp::DataParallel<Sequential>>(
      task.make, device::select("2xcpu"), dp::Options{.shards = way.shards});
  const auto optimizer = std::make_shared<train::AdamW>(parallel->module()->parameters(), 1e-3);
  return [=, &steps] {
    for (int step = 0; step < steps; ++step) {
      optimizer->zero_grad();
      if (way.through_forward) {
        torch::cross_entropy_loss(parallel->forward(task.inputs), task.labels).backward();
      } else {
        parallel->backward(summed_loss, task.inputs, task.labels);
      }
      optimizer->step();
    }
  };
}

// Returns the median ratio.
double compare(benchmark::State& state, Task task, const Way& way) {
  if (const int64_t rows = way.shards * kRowsInShard; task.labels.numel() < rows) {
    const Tensor index = torch::arange(rows) % task.labels.numel();
    task.inputs = task.inputs.index_select(0, index);
    task.labels = task.labels.index_select(0, index);
  }
  int steps = 1;
  OwnThread ours(device::usable_cores(), [&] { return training(task, {}, steps); });
  OwnThread other(device::usable_cores(), [&] { return training(task, way, steps); });
  ours();
  other();
  // A turn must be long beside the time that it takes to wake its threads.
  for (;; steps *= 2) {
    const auto start = std::chrono::steady_clock::now();
    ours();
    if (std::chrono::steady_clock::now() - start > std::chrono::milliseconds(20)) break;
  }
  run_paired(state, std::ref(ours), {{"other", std::ref(other)}});
  state.counters["ours_ms"].value /= steps;
  return state.counters["vs_other"].value;
}

void print_summary(const std::string& group, const std::vector<double>& ratios) {
  double logs = 0;
  for (const double ratio : ratios) logs += std::log(ratio);
  std::cout << group << ": geometric mean " << std::exp(logs / static_cast<double>(ratios.size()))
            << ", worst " << std::ranges::max(ratios) << ", of " << ratios.size() << " models\n";
}

void run_all() {
  std::map<std::string, std::vector<double>> ratios;
  for (const Way& way : {Way{.name = "Forward", .through_forward = true, .rounds = 15},
                         Way{.name = "Shards", .shards = kShards, .rounds = 9}}) {
    for (const std::string size : {"small", "medium"}) {
      const std::string group = way.name + ("/" + size);
      for (const std::string family :
           {"resnet", "inverted_residuals", "transformer", "lstm", "mlp", "gru", "policy"}) {
        const auto run = [=, &ratios](benchmark::State& state) {
          ratios[group].push_back(compare(state, stock_models::make_task(family, size), way));
        };
        benchmark::RegisterBenchmark(group + "/" + family, run)
            ->Iterations(way.rounds)
            ->Unit(benchmark::kMillisecond);
      }
    }
  }
  benchmark::RunSpecifiedBenchmarks();
  for (const auto& [group, each] : ratios) print_summary(group, each);
}

}  // namespace
}  // namespace tutti::benchmarks

int main(int argc, char** argv) {
  tutti::kernels::accelerate_stock_layers();
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  tutti::benchmarks::run_all();
  benchmark::Shutdown();
}
