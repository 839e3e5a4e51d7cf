// How scatter, gather and the reduction of gradients grow with the size, and how far each is from
// one memcpy of the same bytes. vs_memcpy is memcpy's time over ours, and vs_tenfold the time for
// ten times the size over ours.

#include <benchmark/benchmark.h>
#include <malloc.h>
#include <torch/torch.h>

#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <vector>

#include "tutti/benchmarks/paired.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/dp/transfer/gather.h"
#include "tutti/dp/transfer/scatter.h"
#include "tutti/internal/ops/cpu/allocator.h"

namespace tutti::benchmarks {
namespace {

using Step = std::function<void()>;

// 64 KiB each.
constexpr int64_t kRow = 16384;
constexpr int64_t kUsualRows = 64;

Step copying(int64_t rows) {
  return [from = torch::randn({rows, kRow}), to = torch::zeros({rows, kRow})] {
    std::memcpy(to.data_ptr(), from.data_ptr(), from.nbytes());
  };
}

Step scatter_views(int64_t rows) {
  return [batch = torch::randn({rows, kRow}), placement = device::select("2xcpu")] {
    dp::scatter(batch, placement);
  };
}

// Shards that leave their device are copied.
Step scatter_copies(int64_t rows) {
  return [batch = torch::randn({rows, kRow}), placement = device::select("sim:0,sim:1")] {
    dp::scatter(batch, placement);
  };
}

Step gather(int64_t rows) {
  return [shards = torch::randn({rows, kRow}).chunk(2)] { dp::gather(shards, torch::kCPU); };
}

// Its backward hands out gradients that exist already, so that only dp's own work is timed.
struct Given : torch::autograd::Function<Given> {
  static torch::Tensor forward(torch::autograd::AutogradContext* context, at::TensorList weights) {
    context->save_for_backward(weights.vec());
    return torch::zeros({});
  }
  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list&) {
    torch::autograd::variable_list gradients;
    for (const torch::Tensor& weight : context->get_saved_variables())
      gradients.push_back(weight.detach());
    return gradients;
  }
};

// Two replicas' gradients, of one parameter for each row, become their mean.
Step reduction(int64_t rows) {
  using Net = std::shared_ptr<torch::nn::Module>;
  const auto make = [=] {
    Net net = std::make_shared<torch::nn::Module>();
    for (int64_t i = 0; i < rows; ++i)
      net->register_parameter("weight" + std::to_string(i), torch::randn({kRow}));
    return net;
  };
  return [parallel = std::make_shared<dp::DataParallel<Net>>(make, device::select("2xcpu")),
          batch = torch::zeros({2})] {
    parallel->module()->zero_grad();
    parallel->backward(
        [](Net& net, const torch::Tensor&) {
          return dp::Loss{Given::apply(at::TensorList(net->parameters())), 1};
        },
        batch);
  };
}

}  // namespace
}  // namespace tutti::benchmarks

int main(int argc, char** argv) {
  namespace b = tutti::benchmarks;
  tutti::ops::cpu::use_mimalloc();
  // Simulated devices take their memory from malloc. Like a GPU's allocator, it should keep what is
  // freed, or large copies would time the kernel's page faults.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);
  for (const auto& [name, make] : {std::pair("ScatterViews", &b::scatter_views),
                                   {"ScatterCopies", &b::scatter_copies},
                                   {"Gather", &b::gather},
                                   {"Reduction", &b::reduction}}) {
    benchmark::RegisterBenchmark(
        std::string(name) + "/Cpu",
        [=](benchmark::State& state) {
          const int64_t rows = state.range();
          b::run_paired(state, make(rows),
                        {{"memcpy", b::copying(rows)}, {"tenfold", make(10 * rows)}});
        })
        ->Arg(b::kUsualRows)
        ->Arg(10 * b::kUsualRows)
        ->Iterations(40)
        ->UseRealTime()
        ->Unit(benchmark::kMillisecond);
  }
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
