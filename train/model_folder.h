#pragma once

#include <torch/nn/module.h>

#include <filesystem>
#include <string_view>

#include "tutti/train/json.h"

// A model folder holds model.safetensors and config.json. Every function here throws
// std::runtime_error with the path and the cause.
namespace tutti::train {

// What config.json records as "model_type" and "format_version".
struct ModelFormat {
  std::string_view type;
  int version = 1;
};

// Throws unless `folder` is absent or an empty folder. Changes nothing.
void check_output_folder(const std::filesystem::path& folder);

// Checks `folder` likewise, and creates it with its parents.
void create_output_folder(const std::filesystem::path& folder);

// Creates runs/<name>-<date>-<time>, with a suffix if that exists, and returns it. runs/ is in the
// workspace under `bazel run`, and otherwise in the working directory.
std::filesystem::path create_run_folder(std::string_view name);

// Writes the module's parameters and buffers under their plain names, then `config`.
void save_model(const std::filesystem::path& folder, const ModelFormat& format, Json config,
                const torch::nn::Module& module);

// Reads config.json, of up to 16 MiB. Refuses another type of model, or a newer version.
Json read_config(const std::filesystem::path& folder, const ModelFormat& format);

// Copies the saved weights into the module. If any name or shape differs, it changes nothing.
void load_weights(const std::filesystem::path& folder, torch::nn::Module& module);

}  // namespace tutti::train
