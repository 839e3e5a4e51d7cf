#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "tutti/internal/io/json.h"
#include "tutti/internal/io/safetensors.h"

// A checkpoint is one safetensors file, checkpoint-<step>.safetensors. Every function here throws
// std::runtime_error with the path and the cause.
namespace tutti::io {

struct Checkpoint {
  Json record;
  NamedTensors tensors;
};

// The folder's checkpoints, the newest first. It need not exist.
std::vector<std::filesystem::path> list_checkpoints(const std::filesystem::path& folder);

// Writes one atomically, and only then deletes all but the newest two.
void save_checkpoint(const std::filesystem::path& folder, int64_t step, Checkpoint checkpoint);

// Refuses a file that is truncated, altered or of a newer format.
Checkpoint read_checkpoint(const std::filesystem::path& path);

}  // namespace tutti::io
