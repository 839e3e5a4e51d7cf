#include "tutti/asr/internal/frozen/frozen_model.h"

#include <ATen/Functions.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <atomic>
#include <string>

#include "tutti/asr/internal/encoder/attention.h"
#include "tutti/asr/internal/encoder/linear.h"
#include "tutti/asr/internal/encoder/padding.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/io/module_state.h"
#include "tutti/internal/ops/cpu/threads.h"

namespace tutti::asr::internal {

namespace {

// Whatever the caller has set.
struct PlainFloats {
  c10::AutoGradMode no_grad{false};
  base_internal::NoAutocast no_autocast;
};

}  // namespace

FrozenModel::FrozenModel(const ModelFolder& folder, ops::Packing packing)
    : config_(folder.config()),
      log_mel_(make_log_mel(config_).ptr()),
      blocks_(config_.encoder.layers) {
  const PlainFloats plain;
  const WeightsWillBeLoaded lazily;
  StoredWeights weights = folder.weights();
  // The head comes first, since the blocks can then use the memory that it needed meanwhile.
  const auto [name, head] = make_head(config_);
  head_ = head;
  io::NamedTensors state;
  for (const auto& [key, tensor] : io::state_of(*head_)) state.emplace(name + "." + key, tensor);
  weights.restore(name + ".", state);
  head_->eval();
  head_->freeze(packing);
  front_ = {config_.encoder, weights};

  const int64_t longest = config_.frames(config_.window_seconds * config_.mel.sample_rate);
  const at::Tensor positions =
      relative_positions(at::empty({0, std::max<int64_t>(longest, 1), config_.encoder.width}));
  // A thread reads a tensor while another packs one. More would only add to the peak memory.
  std::atomic<int64_t> next = 0;
  ops::cpu::on_threads(4, [&] {
    for (int64_t i = next++; i < std::ssize(blocks_); i = next++) {
      blocks_[i] = {config_.encoder, weights, "encoder.blocks." + std::to_string(i) + ".",
                    positions, packing};
    }
  });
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
    clips.push_back(front_.forward(features[0].narrow(1, 0, count.item<int64_t>()).t()));
  }
  std::vector<int64_t> filled = frames;
  std::erase(filled, 0);
  at::Tensor x = at::cat(clips);
  for (const FrozenBlock& block : blocks_) {
    if (!filled.empty()) x = block.forward(x, filled);
  }
  return x.split_with_sizes(frames);
}

std::vector<Hypothesis> FrozenModel::decode(const std::vector<at::Tensor>& encoded,
                                            int64_t beam) const {
  const PlainFloats plain;
  std::vector<int64_t> frames;
  for (const at::Tensor& clip : encoded) frames.push_back(clip.size(0));
  if (std::ranges::count(frames, 0) == std::ssize(frames))
    return std::vector<Hypothesis>(frames.size());
  return head_->decode(at::pad_sequence(encoded, /*batch_first=*/true), frames, beam);
}

}  // namespace tutti::asr::internal
