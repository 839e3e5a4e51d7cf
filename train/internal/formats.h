#pragma once

#include <torch/optim/optimizer.h>

#include <filesystem>
#include <functional>
#include <string>

#include "tutti/internal/io/checkpoint.h"
#include "tutti/internal/io/format.h"

// The checkpoints' format, and the importer for all that releases have written before.
namespace tutti::train::internal {

inline constexpr io::Format kCheckpointFormat{.type = "tutti_train_checkpoint", .version = 2};

// How the record's "parts" describes them.
inline constexpr const char* kModule = "a module";
inline constexpr const char* kTensor = "a tensor";
inline constexpr const char* kText = "a text";
inline constexpr const char* kOptimizer = "an optimizer";
inline constexpr const char* kScheduler = "a scheduler";
inline constexpr const char* kScaler = "a loss scaler";

// Opens any version as the present one. An imported record has "imported": true, and may lack
// settings that came later. If the file is unusable and the folder has an older one, the message
// says how to resume from that.
io::Checkpoint open_checkpoint(const std::filesystem::path& path);

// Version 1 has an optimizer as the bytes of its archive, which only an optimizer like it can take
// apart. Its record then has an "archive". Checks that, and returns what loads it.
std::function<void()> import_archive(const std::string& name, io::Checkpoint& checkpoint,
                                     torch::optim::Optimizer& optimizer);

}  // namespace tutti::train::internal
