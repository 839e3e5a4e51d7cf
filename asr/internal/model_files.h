#pragma once

#include <filesystem>

#include "tutti/asr/internal/model.h"

namespace tutti::asr::internal {

// Writes config.json and model.safetensors; docs/asr.md gives the format.
void save_model(const std::filesystem::path& folder, const ModelConfig& config,
                const CtcModel& model);

// Reads config.json; train::load_weights then fills a model built from it. Throws
// std::runtime_error, naming the field, for a value that is missing, unknown or past its limit.
ModelConfig read_model_config(const std::filesystem::path& folder);

}  // namespace tutti::asr::internal
