// What the self-check adds to a run of 1,000 steps on two CPU replicas, for the stock models.
//
// It works only in the constructor and the first three steps. So each round times those with it,
// without it, and without it again as a control, and then times later steps of the same wrappers.
// percent and control_percent are the median extra time over that of 1,000 fast steps. later is the
// time of a later step with the check over that without.
//
//   ./bazelw run //benchmarks/stock:self_check -- --benchmark_filter=backward/small

#include <benchmark/benchmark.h>
#include <torch/torch.h>

#include <array>
#include <chrono>
#include <string>
#include <vector>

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
using Clock = std::chrono::steady_clock;

struct Seconds {
  double start = 0;
  double later_step = 0;
};

double since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

Seconds time_run(const Task& task, bool through_forward, bool self_check) {
  auto start = Clock::now();
  dp::DataParallel<Sequential> parallel(task.make, device::select("2xcpu"),
                                        {.self_check = self_check});
  train::AdamW optimizer(parallel.module()->parameters(), 1e-3);
  const auto loss = [](Sequential& net, const Tensor& x, const Tensor& y) {
    return dp::from_mean(torch::cross_entropy_loss(net->forward(x), y), y.numel());
  };
  const auto step = [&] {
    optimizer.zero_grad();
    if (through_forward) {
      torch::cross_entropy_loss(parallel.forward(task.inputs), task.labels).backward();
    } else {
      parallel.backward(loss, task.inputs, task.labels);
    }
    optimizer.step();
  };
  for (int call = 0; call < 3; ++call) step();
  const double first = since(start);
  std::vector<double> later;
  for (start = Clock::now(); later.size() < 3 || since(start) < 0.1;) {
    const auto before = Clock::now();
    step();
    later.push_back(since(before));
  }
  return {first, quantile(later, 0.25)};
}

void compare(benchmark::State& state, const Task& task, bool through_forward) {
  time_run(task, through_forward, /*self_check=*/false);
  std::vector<double> extra;
  std::vector<double> control;
  std::vector<double> later;
  for ([[maybe_unused]] auto round : state) {
    std::array<Seconds, 3> runs;
    for (size_t turn = 0; turn < runs.size(); ++turn) {
      const size_t index = (extra.size() + turn) % runs.size();
      runs.at(index) = time_run(task, through_forward, /*self_check=*/index == 0);
    }
    const auto& [checked, plain, again] = runs;
    const double hundredth = 10 * plain.later_step;
    extra.push_back((checked.start - plain.start) / hundredth);
    control.push_back((again.start - plain.start) / hundredth);
    later.push_back(checked.later_step / plain.later_step);
    state.counters["step_ms"] = 1e3 * plain.later_step;
  }
  state.counters["percent"] = quantile(extra, 0.5);
  state.counters["control_percent"] = quantile(control, 0.5);
  state.counters["later"] = quantile(later, 0.5);
}

void register_all() {
  for (const std::string way : {"backward", "forward"}) {
    for (const std::string size : {"small", "medium"}) {
      for (const std::string family :
           {"resnet", "inverted_residuals", "transformer", "lstm", "mlp", "gru", "policy"}) {
        const auto run = [=](benchmark::State& state) {
          compare(state, stock_models::make_task(family, size), way == "forward");
        };
        benchmark::RegisterBenchmark(c10::str(way, "/", size, "/", family), run)
            ->Iterations(5)
            ->Unit(benchmark::kMillisecond);
      }
    }
  }
}

}  // namespace
}  // namespace tutti::benchmarks

int main(int argc, char** argv) {
  tutti::kernels::accelerate_stock_layers();
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  tutti::benchmarks::register_all();
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
