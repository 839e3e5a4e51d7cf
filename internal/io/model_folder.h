#pragma once

#include <torch/nn/module.h>

#include <filesystem>
#include <string_view>

#include "tutti/internal/io/json.h"
#include "tutti/internal/io/safetensors.h"

// A model folder holds model.safetensors and config.json. Every function here throws
// std::runtime_error with the path and the cause.
namespace tutti::io {

inline constexpr const char* kConfigFile = "config.json";
inline constexpr const char* kWeightsFile = "model.safetensors";

// What stored JSON records as "model_type" and "format_version".
struct Format {
  std::string_view type;
  int version = 1;

  // `object` with those two fields.
  Json stamp(Json object) const;
  // Refuses another type, or a newer version. The message has no path.
  void check(const Json& object) const;
};

// The module's own parameters and buffers, under their plain names.
NamedTensors state_of(const torch::nn::Module& module);

int64_t count_parameters(const torch::nn::Module& module);

// Writes `state`, then `config`.
void save_model(const std::filesystem::path& folder, const Format& format, const Json& config,
                const NamedTensors& state);

// Gives the tensors of `state` the values of `saved`, which came from `origin`. If any name or
// shape differs, it changes nothing.
void restore(NamedTensors saved, const NamedTensors& state, const std::filesystem::path& origin);

}  // namespace tutti::io
