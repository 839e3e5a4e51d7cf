#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "tutti/asr/hypothesis.h"
#include "tutti/asr/internal/encoder/blocks.h"
#include "tutti/asr/internal/encoder/subsampling.h"
#include "tutti/asr/internal/model/model_files.h"

namespace tutti::asr::internal {

// SpeechModel for inference on the CPU. It runs on the caller's intra-op threads. Thread-safe.
class FrozenModel {
 public:
  // Packs each weight as it reads it. Throws as ModelFolder does.
  FrozenModel(const ModelFolder& folder, ops::Packing packing);

  // Waves [samples] that fit the model's window -> each one's frames, [T, width].
  std::vector<at::Tensor> encode(const std::vector<at::Tensor>& waves) const;
  std::vector<Hypothesis> decode(const std::vector<at::Tensor>& encoded,
                                 const SearchOptions& search) const;

  const ModelConfig& config() const { return config_; }

 private:
  ModelConfig config_;
  std::shared_ptr<audio::LogMelImpl> log_mel_;
  std::shared_ptr<SubsamplingImpl> subsampling_;
  std::shared_ptr<ConformerBlocksImpl> blocks_;
  std::shared_ptr<Head> head_;
};

}  // namespace tutti::asr::internal
