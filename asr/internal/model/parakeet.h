#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <set>
#include <string>

#include "tutti/asr/internal/model/model.h"
#include "tutti/asr/internal/model/stored_weights.h"
#include "tutti/internal/io/json.h"
#include "tutti/internal/io/safetensors.h"

// Hugging Face's ParakeetForCTC, ParakeetForRNNT and ParakeetForTDT, as our models. Functions throw
// std::runtime_error.
namespace tutti::asr::internal {

// Whether config.json is of any Parakeet model, also one that cannot be read.
bool is_parakeet(const io::Json& config);

// Also reads the folder's front end and tokenizer.
ModelConfig read_parakeet_config(const std::filesystem::path& folder, const io::Json& config);

// The weights of a Parakeet, both ways.
struct ParakeetWeights {
  // Under our names and in our shapes.
  LazyTensors ours;
  // The biases of ours that it lacks. They are zero, and must stay so.
  std::set<std::string> absent;
  // Makes each of its own tensors from ours.
  std::map<std::string, std::function<at::Tensor(const io::NamedTensors&)>> theirs;
};

ParakeetWeights import_parakeet(const io::SafetensorsFile& file, const ModelConfig& config);

}  // namespace tutti::asr::internal
