#pragma once

#include <filesystem>

#include "tutti/asr/internal/model.h"
#include "tutti/train/json.h"
#include "tutti/train/safetensors.h"

// Hugging Face's ParakeetForCTC, as one of our models. Functions throw std::runtime_error.
namespace tutti::asr::internal {

// Whether config.json is of any Parakeet model, also one that cannot be read.
bool is_parakeet(const train::Json& config);

// Also reads the folder's front end and tokenizer.
ModelConfig read_parakeet_config(const std::filesystem::path& folder, const train::Json& config);

// The same weights under our names and in our shapes.
train::NamedTensors import_parakeet(train::NamedTensors theirs, const ModelConfig& config);

}  // namespace tutti::asr::internal
