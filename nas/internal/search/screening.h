#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <functional>
#include <vector>

#include "tutti/dp/collective/process_group.h"
#include "tutti/nas/internal/data/feed.h"
#include "tutti/nas/space.h"

// Scores that need no training. They take one pass of a few images through fresh weights.
namespace tutti::nas::internal {

struct Untrained {
  // How well the activation functions tell the images apart: the sum over them of log det(I + K),
  // where K[i][j] counts the inputs whose signs agree for images i and j. Mellor et al. (2021) take
  // one K for the whole network, which the largest layers then decide alone.
  double separation = 0;
  // How much the loss depends on the images: the length of its gradient with respect to them.
  double sensitivity = 0;
};

// `net` is in training mode. Its running statistics change, and its dropout is turned off.
Untrained score_untrained(SharedWeights& net, const Choices& choices, const at::Tensor& images,
                          const at::Tensor& labels);

// Each one's mean rank by the two, from 0 for the worst to 1. Equal values share a rank.
std::vector<double> mean_ranks(const std::vector<Untrained>& scores);

struct ScreenOptions {
  std::vector<c10::Device> devices = {c10::kCPU};
  dp::ProcessGroup group = {};
  // For the weights. LibTorch's generator is seeded with it.
  uint64_t seed = 0;
  // Called after each of this rank's candidates, by one thread at a time.
  std::function<void()> on_scored = nullptr;
};

// The devices of all ranks share out the candidates. One thread scores each, so the bits are the
// same on any number. `batch` is whole on every rank.
std::vector<Untrained> screen(const Space& space, const std::vector<Choices>& candidates,
                              const Batch& batch, const ScreenOptions& options);

}  // namespace tutti::nas::internal
