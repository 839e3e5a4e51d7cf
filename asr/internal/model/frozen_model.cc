#include "tutti/asr/internal/model/frozen_model.h"

#include <ATen/Functions.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <functional>
#include <map>
#include <string>

#include "tutti/asr/internal/encoder/attention.h"
#include "tutti/asr/internal/encoder/linear.h"
#include "tutti/asr/internal/encoder/padding.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/io/module_state.h"

namespace tutti::asr::internal {

namespace {

// Whatever the caller has set.
struct PlainFloats {
  c10::AutoGradMode no_grad{false};
  base_internal::NoAutocast no_autocast;
};

// Gives the modules of a model their stored weights, when they ask for them.
class Loader {
 public:
  // The model's memory goes at once, so that what is read can use it again and again.
  Loader(const torch::nn::Module& model, StoredWeights& weights) : weights_(weights) {
    for (const auto& [name, tensor] : io::state_of(model)) {
      if (!tensor.is_floating_point()) {
        weights.skip(name);
        continue;
      }
      slots_[tensor.unsafeGetTensorImpl()] = {name, tensor.sizes().vec()};
      tensor.set_data(at::empty({0}));
    }
  }

  void operator()(torch::nn::Module& module) const {
    for (const auto& [local_name, tensor] : io::state_of(module)) {
      const auto slot = slots_.find(tensor.unsafeGetTensorImpl());
      if (slot != slots_.end())
        tensor.set_data(weights_.take(slot->second.name, slot->second.shape));
    }
  }

 private:
  struct Slot {
    std::string name;
    std::vector<int64_t> shape;
  };

  StoredWeights& weights_;
  std::map<const void*, Slot> slots_;
};

}  // namespace

FrozenModel::FrozenModel(const ModelFolder& folder, ops::Packing packing)
    : config_(folder.config()), log_mel_(make_log_mel(config_).ptr()) {
  const PlainFloats plain;
  const WeightsWillBeLoaded lazily;
  const SpeechModel model(config_);
  model.ptr()->eval();
  subsampling_ = model->subsampling;
  blocks_ = model->blocks;
  head_ = model->head;

  StoredWeights weights = folder.weights();
  const Loader load(stored_part(model), weights);
  // The head comes first, since the blocks can then use the memory that it needed meanwhile.
  load(*head_);
  head_->freeze(packing);
  load(*subsampling_);
  subsampling_->freeze();
  const int64_t longest = config_.frames(config_.window_seconds * config_.mel.sample_rate);
  blocks_->freeze(
      {packing, std::cref(load)},
      relative_positions(at::empty({0, std::max<int64_t>(longest, 1), config_.encoder.width})));
  weights.check_all_taken();
}

std::vector<at::Tensor> FrozenModel::encode(const std::vector<at::Tensor>& waves) const {
  const PlainFloats plain;
  std::vector<at::Tensor> clips = {at::empty({0, config_.encoder.width})};
  std::vector<int64_t> frames;
  for (const at::Tensor& wave : waves) {
    if (frames.emplace_back(config_.frames(wave.size(0))) == 0) continue;
    const auto [features, count] =
        speech_features(*log_mel_, wave.unsqueeze(0), indices_on(at::kCPU, {wave.size(0)}));
    clips.push_back(
        subsampling_->forward_clip(features[0].narrow(1, 0, count.item<int64_t>()).t()));
  }
  std::vector<int64_t> filled = frames;
  std::erase(filled, 0);
  const at::Tensor x = at::cat(clips);
  return (filled.empty() ? x : blocks_->forward_frozen(x, filled)).split_with_sizes(frames);
}

std::vector<Hypothesis> FrozenModel::decode(const std::vector<at::Tensor>& encoded,
                                            const SearchOptions& search) const {
  const PlainFloats plain;
  std::vector<int64_t> frames;
  for (const at::Tensor& clip : encoded) frames.push_back(clip.size(0));
  if (std::ranges::count(frames, 0) == std::ssize(frames))
    return std::vector<Hypothesis>(frames.size());
  return head_->decode(at::pad_sequence(encoded, /*batch_first=*/true), frames, search);
}

}  // namespace tutti::asr::internal
