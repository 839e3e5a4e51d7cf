// A tensor that is not registered stays behind when its model moves. CPU replicas hide that, and
// simulated devices show it as a GPU would. Link //device:sim to get them.

#include <torch/torch.h>

#include <iostream>

#include "tutti/device/policy.h"
#include "tutti/dp/data_parallel.h"

namespace dp = tutti::dp;

struct NetImpl : torch::nn::Module {
  explicit NetImpl(bool fixed) {
    if (fixed) register_buffer("scale", scale);
  }
  torch::Tensor forward(const torch::Tensor& x) { return linear(x) * scale; }

  torch::nn::Linear linear = register_module("linear", torch::nn::Linear(4, 3));
  torch::Tensor scale = torch::tensor({1.0F, 2.0F, 3.0F});
};
TORCH_MODULE(Net);

void attempt(const char* devices, bool fixed) {
  std::cout << (fixed ? "Registered, on " : "Not registered, on ") << devices << ": ";
  dp::DataParallel parallel([&] { return Net(fixed); }, tutti::device::select(devices));
  try {
    parallel.forward(torch::randn({6, 4}));
    std::cout << "it runs\n";
  } catch (const dp::ReplicaError& error) {
    std::cout << error.what() << '\n';
  }
}

int main() {
  attempt("2xcpu", /*fixed=*/false);
  attempt("sim:0,sim:1", /*fixed=*/false);
  attempt("sim:0,sim:1", /*fixed=*/true);
}
