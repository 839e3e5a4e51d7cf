#pragma once

#include <torch/torch.h>

#include <array>
#include <cstdint>
#include <iostream>
#include <numeric>
#include <vector>

#include "tutti/dp/sampler.h"

// For the examples that train a model twice, with plain LibTorch and with Tutti, and compare.
namespace examples {

// The rows of each step, over all ranks. Three ranks get uneven shares of most, and some get none.
inline constexpr std::array<int64_t, 10> kBatchSizes = {8, 2, 7, 1, 5, 12, 2, 10, 4, 11};

// [rows, ...] -> this rank's rows of a batch that is the same on every rank. There may be none.
inline torch::Tensor share(const torch::Tensor& batch, const tutti::dp::ProcessGroup& group) {
  std::vector<int64_t> rows(batch.size(0));
  std::iota(rows.begin(), rows.end(), 0);
  return batch.index_select(0, torch::tensor(tutti::dp::rank_share(rows, group), torch::kLong));
}

// What a training run leaves: every step's losses and metrics, and the final weights and buffers.
struct Outcome {
  std::vector<torch::Tensor> losses, weights, buffers;

  void add(const torch::nn::Module& module) {
    for (const auto& weight : module.parameters()) weights.push_back(weight);
    for (const auto& buffer : module.buffers()) buffers.push_back(buffer);
  }
};

// NaN if any element is.
inline double largest_difference(const std::vector<torch::Tensor>& a,
                                 const std::vector<torch::Tensor>& b) {
  TORCH_CHECK(a.size() == b.size(), "The runs left ", a.size(), " and ", b.size(), " tensors.");
  torch::Tensor largest = torch::zeros({}, torch::kDouble);
  for (size_t i = 0; i < a.size(); ++i) {
    TORCH_CHECK(a[i].sizes() == b[i].sizes(), "The runs left ", a[i].sizes(), " and ",
                b[i].sizes());
    largest = largest.maximum((a[i].detach().cpu() - b[i].detach().cpu()).abs().max());
  }
  return largest.item<double>();
}

// Prints this rank's largest differences, and returns the exit status: 1 if one is too large.
inline int compare(const Outcome& plain, const Outcome& parallel,
                   const tutti::dp::ProcessGroup& group, double tolerance = 1e-9) {
  const double losses = largest_difference(plain.losses, parallel.losses);
  const double weights = largest_difference(plain.weights, parallel.weights);
  const double buffers = largest_difference(plain.buffers, parallel.buffers);
  // One string, so that the lines of several ranks do not mix.
  std::cout << c10::str("Rank ", group.rank(), ", largest differences: losses ", losses,
                        ", weights ", weights, ", buffers ", buffers, '\n');
  return losses <= tolerance && weights <= tolerance && buffers <= tolerance ? 0 : 1;
}

}  // namespace examples
