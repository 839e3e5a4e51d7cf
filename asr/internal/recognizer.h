#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tutti/asr/internal/corpus.h"
#include "tutti/asr/internal/model.h"
#include "tutti/device/policy.h"
#include "tutti/dp/collective/process_group.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/train/precision.h"

namespace tutti::asr::internal {

struct RecognizerOptions {
  train::Precision precision = train::Precision::kFloat32;
  bool augment = false;
  dp::ProcessGroup group = {};
};

// A CTC model on its replicas: all that training and transcribing need of dp. Not thread-safe.
class Recognizer {
 public:
  // The weights start at random.
  Recognizer(ModelConfig config, const device::Placement& placement,
             const RecognizerOptions& options = {});

  // Adds the gradient of the clips' loss to model()'s, and returns that loss, for each token, over
  // all ranks; an empty transcript counts as one token. A rank may have no clips. Only LibTorch's
  // CTC operator waits for a device.
  at::Tensor backward(const std::vector<Clip>& clips, const std::vector<int64_t>& batch);

  // The clips' texts by greedy decoding, in order. Involves no other rank.
  std::vector<std::string> transcribe(const std::vector<Clip>& clips);

  const ModelConfig& config() const { return config_; }
  CtcModel model() { return parallel_.module(); }
  std::vector<c10::Device> devices() const { return parallel_.devices(); }

 private:
  ModelConfig config_;
  train::Precision precision_;
  dp::DataParallel<CtcModel> parallel_;
};

}  // namespace tutti::asr::internal
