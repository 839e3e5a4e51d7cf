#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tutti/asr/hypothesis.h"
#include "tutti/asr/internal/model/model.h"
#include "tutti/asr/transcriber.h"
#include "tutti/device/policy.h"
#include "tutti/dp/data_parallel.h"

namespace tutti::asr::internal {

// What transcribing needs of a model on its devices. Not thread-safe.
class Listener {
 public:
  virtual ~Listener() = default;

  virtual const ModelConfig& config() const = 0;
  virtual const std::vector<c10::Device>& devices() const = 0;

  // While the result lives, the weights go to the devices only once.
  virtual std::optional<dp::WeightHold> hold_weights() { return std::nullopt; }

  // One result for each wave, [samples], in order. The waves fit the model's window.
  virtual std::vector<Hypothesis> recognize(const std::vector<at::Tensor>& waves,
                                            const SearchOptions& search) = 0;
};

// Warns of phrases that the model cannot spell. Throws std::invalid_argument for one that is past
// the limits, or has no letter or digit.
Hotwords hotwords_for(const Listener& listener, const std::vector<std::string>& phrases);

// What is wrong with a hot word, or nothing.
std::string fault_of_hotword(const std::string& phrase);
inline constexpr size_t kMostHotwords = 100'000;

// Packs the weights for float32 or int8 on CPUs, and otherwise replicates the model. Throws as
// Transcriber's constructor does.
std::unique_ptr<Listener> open_listener(const std::filesystem::path& folder,
                                        const device::Placement& placement, Precision precision);

}  // namespace tutti::asr::internal
