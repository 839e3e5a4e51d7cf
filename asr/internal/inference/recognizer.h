#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tutti/asr/hypothesis.h"
#include "tutti/asr/internal/data/batches.h"
#include "tutti/asr/internal/inference/listener.h"
#include "tutti/asr/internal/model/model.h"
#include "tutti/device/policy.h"
#include "tutti/dp/collective/process_group.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/internal/trainer/precision.h"

// The speech programs' only wrapper. Training and validation go through a Recognizer, and so does
// transcribing where the weights cannot be packed.
namespace tutti::asr::internal {

struct RecognizerOptions {
  trainer::Precision precision = trainer::Precision::kFloat32;
  SpeechModelOptions model = {};
  dp::ProcessGroup group = {};
  // As dp::Options::shards.
  int64_t shards = 0;
  bool self_check = true;
};

struct Examples {
  // The values may also be what SpeechModel::lower() makes of them, [rows, frames, width].
  Padded waves;
  Padded targets;
  // Where these rows start in the batch of all ranks.
  int64_t first_row = 0;
};

// By clip: what SpeechModel::lower() gives, [frames, width] on the CPU, and maybe the greedy
// tokens.
struct Hearing {
  std::vector<at::Tensor> frames;
  std::vector<std::vector<int64_t>> tokens;
};

// A model on its replicas: all that training and transcribing need of dp. Shards are balanced by
// their clips' lengths, except in training with RecognizerOptions::shards. Not thread-safe.
class Recognizer : public Listener {
 public:
  // The weights start at random.
  Recognizer(ModelConfig config, const device::Placement& placement,
             const RecognizerOptions& options = {});

  // Adds the gradient of the batches' loss to model()'s, and returns that loss, for each token,
  // over all ranks; an empty transcript counts as one token. A batch may be empty. Only LibTorch's
  // CTC operator waits for a device. Dropout and masks follow from one number of LibTorch's CPU
  // generator and the rows' places, so they are the same for any replicas and ranks. Once
  // parallel() has an optimizer, each gradient goes only to the replica that updates its parameter.
  // With RecognizerOptions::shards a rank must pass whole shards.
  at::Tensor backward(const std::vector<Examples>& batches);

  std::optional<dp::WeightHold> hold_weights() override;
  // Involves no other rank.
  std::vector<Hypothesis> recognize(const std::vector<at::Tensor>& waves,
                                    const SearchOptions& search) override;

  // Each batch goes whole to one replica, so its result does not depend on the others.
  std::vector<Hearing> hear(const std::vector<std::vector<at::Tensor>>& batches, bool decodes);

  const ModelConfig& config() const override { return config_; }
  int64_t shards() const { return shards_; }
  dp::DataParallel<SpeechModel>& parallel() { return parallel_; }
  SpeechModel& model() { return parallel_.module(); }
  const std::vector<c10::Device>& devices() const override { return parallel_.devices(); }

 private:
  // Runs the encoder on a shard, without the padding that only other shards need. Also returns the
  // rows' frames.
  std::pair<at::Tensor, std::vector<int64_t>> encode(SpeechModel& net, const Padded& waves,
                                                     const at::Tensor& host_lengths) const;

  ModelConfig config_;
  trainer::Precision precision_;
  int64_t shards_;
  dp::DataParallel<SpeechModel> parallel_;
};

}  // namespace tutti::asr::internal
