#pragma once

#include <filesystem>

#include "tutti/asr/internal/model/model.h"
#include "tutti/asr/internal/model/parakeet.h"
#include "tutti/asr/internal/model/stored_weights.h"
#include "tutti/internal/io/json.h"
#include "tutti/internal/io/safetensors.h"

// docs/models.md gives the formats. Functions throw std::runtime_error with the file, and with the
// field of a value that is missing, unknown or past its limit.
namespace tutti::asr::internal {

// What config.json holds, but for its type and version.
io::Json to_json(const ModelConfig& config);

// The model's own layers, but for the mel layer, which follows from the configuration.
torch::nn::Module stored_part(const SpeechModel& model);

void save_model(const std::filesystem::path& folder, const ModelConfig& config,
                const SpeechModel& model);

// A folder of ours, or a Parakeet of Hugging Face's.
class ModelFolder {
 public:
  explicit ModelFolder(std::filesystem::path folder);

  const ModelConfig& config() const { return config_; }

  // Under the names that SpeechModel gives them.
  StoredWeights weights() const;

  // Fills a model that was built from config() or, without the head, from its encoder's options.
  void load(SpeechModel& model, bool with_head = true) const;

  bool is_parakeet() const { return parakeet_; }
  // For a Parakeet. Keeps the biases that it lacks from learning, so that save_like() can drop
  // them.
  void freeze_absent(SpeechModel& model) const;
  // Writes a model that was loaded from this Parakeet, in that format.
  void save_like(const std::filesystem::path& folder, const SpeechModel& model) const;

 private:
  ParakeetWeights parakeet_weights() const;

  std::filesystem::path folder_;
  bool parakeet_ = false;
  ModelConfig config_;
};

}  // namespace tutti::asr::internal
