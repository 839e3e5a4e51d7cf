#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "tutti/internal/io/format.h"
#include "tutti/internal/io/json.h"
#include "tutti/internal/io/safetensors.h"

// A checkpoint is one safetensors file, checkpoint-<step>.safetensors. Every function here throws
// std::runtime_error with the path and the cause.
namespace tutti::io {

// That of the reference trainers.
inline constexpr Format kTrainerCheckpoint{.type = "tutti_checkpoint", .version = 3};

struct Checkpoint {
  Json record;
  NamedTensors tensors;
};

// The folder's checkpoints, the newest first. It need not exist.
std::vector<std::filesystem::path> list_checkpoints(const std::filesystem::path& folder);

// Writes one atomically, and only then deletes all but the newest two. Refuses a folder that has a
// later step.
void save_checkpoint(const std::filesystem::path& folder, int64_t step, Checkpoint checkpoint,
                     const Format& format = kTrainerCheckpoint);

// Refuses a file that is truncated, altered or of a newer format. If the folder has an older
// checkpoint, the message says how to resume from that.
Checkpoint read_checkpoint(const std::filesystem::path& path,
                           const Format& format = kTrainerCheckpoint);

}  // namespace tutti::io
