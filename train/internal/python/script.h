#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <memory>
#include <vector>

#include "tutti/train/internal/python/archive.h"
#include "tutti/train/internal/python/graph.h"

namespace tutti::train::internal {

// Reads the TorchScript in `archive`, which is the file `path`. LibTorch reads the weights with it.
std::unique_ptr<Graph> read_script(const std::filesystem::path& path, Archive& archive,
                                   std::vector<at::Tensor>& weights);

}  // namespace tutti::train::internal
