#pragma once

#include <torch/nn/module.h>

#include <filesystem>

#include "tutti/internal/io/format.h"
#include "tutti/internal/io/json.h"
#include "tutti/internal/io/module_state.h"
#include "tutti/internal/io/safetensors.h"

// A model folder holds model.safetensors and config.json. Every function here throws
// std::runtime_error with the path and the cause.
namespace tutti::io {

inline constexpr const char* kConfigFile = "config.json";
inline constexpr const char* kWeightsFile = "model.safetensors";

int64_t count_parameters(const torch::nn::Module& module);

// Writes `state`, then `config`.
void save_model(const std::filesystem::path& folder, const Format& format, const Json& config,
                const NamedTensors& state);

}  // namespace tutti::io
