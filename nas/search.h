#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tutti/dp/collective/process_group.h"
#include "tutti/nas/budget.h"
#include "tutti/nas/candidate.h"
#include "tutti/nas/space.h"

namespace tutti::nas {

// Each is the flag of //nas:search with that name. Those that are unset come from its `small`
// preset.
struct SearchOptions {
  Budget budget = {};
  // Empty for a new folder under runs/.
  std::filesystem::path out = {};
  bool resume = false;
  std::string devices = "auto";
  uint64_t seed = 0;
  std::optional<int64_t> candidates = std::nullopt;
  std::optional<int64_t> finalists = std::nullopt;
  std::optional<int64_t> epochs = std::nullopt;
  std::optional<int64_t> train_size = std::nullopt;
  bool flip = true;
  // The processes that search together. Each passes the same arguments.
  dp::ProcessGroup group = {};
  // If empty: a resumed search's own, or else "halving" with `finalists` or `epochs`, or else
  // "screen". The differentiable methods need a CellSpace.
  std::string method = {};
};

// Runs `//nas:search` on any space, and returns the candidates, the pick first.
// `images` is uint8 [N, C, H, W] and `labels` int64 [N], from 0.
//
// As that program does, it seeds LibTorch, reports on standard error and writes a folder. On SIGINT
// or SIGTERM during training it saves and throws std::runtime_error. One search at a time in a
// process. Throws std::invalid_argument for bad arguments or a budget that nothing fits.
std::vector<Candidate> search(const Space& space, const at::Tensor& images,
                              const at::Tensor& labels, const SearchOptions& options = {});

}  // namespace tutti::nas
