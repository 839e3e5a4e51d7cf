// Runs a Conformer transducer on two minutes of frames a row, on 1 to 4 replicas. Each replica's
// logits are as long as its own longest target, so they are padded as they are joined.
//
//   ./bazelw run //examples:long_transducer

#include <sys/resource.h>
#include <torch/torch.h>

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <string>
#include <vector>

#include "tutti/asr/transducer.h"
#include "tutti/device/policy.h"
#include "tutti/dp/data_parallel.h"

namespace asr = tutti::asr;
namespace dp = tutti::dp;
using torch::Tensor;

int main() {
  const auto make_model = [] {
    torch::manual_seed(0);
    return asr::ConformerTransducer(
        asr::TransducerOptions{.encoder = {.bands = 80,
                                           .width = 32,
                                           .layers = 3,
                                           .subsampling = asr::Subsampling::kUnpadded,
                                           .subsampling_channels = 32},
                               .classes = 10,
                               .decoder_width = 32});
  };
  asr::ConformerTransducer alone = make_model();
  alone->eval();
  const Tensor inputs = torch::rand({3, 12345, 80});
  const Tensor input_lengths = torch::tensor({12345, 12300, 12000}, torch::kInt);
  const Tensor targets = torch::randint(9, {3, 10});
  const Tensor target_lengths = torch::tensor({9, 8, 7}, torch::kLong);

  const torch::NoGradGuard no_grad;
  const Tensor expected = alone(inputs, input_lengths, targets, target_lengths);
  const Tensor valid = torch::arange(10).le(target_lengths.unsqueeze(1)).view({3, 1, 10, 1});
  bool agree = true;
  for (int replicas = 1; replicas <= 4; ++replicas) {
    dp::DataParallel parallel(make_model, tutti::device::select(std::to_string(replicas) + "xcpu"),
                              {.pad_value = 0});
    parallel.module()->eval();
    const Tensor logits = parallel.forward(inputs, input_lengths, targets, target_lengths);
    const std::vector<asr::Hypothesis> heard = parallel.apply(
        [](asr::ConformerTransducer& net, const Tensor& x, const Tensor& lengths) {
          return dp::per_sample(net->recognize(x, lengths));
        },
        inputs, dp::host(input_lengths));
    const auto difference = ((logits - expected) * valid).abs().max().item<double>();
    std::cout << replicas << "xcpu: logits " << logits.sizes() << " differ by " << difference
              << " from the unwrapped model's; " << heard.size() << " hypotheses\n";
    agree = agree && difference < 1e-4;
  }
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::cout << "Peak memory: " << usage.ru_maxrss / 1024 << " MiB\n";
  return agree ? 0 : 1;
}
