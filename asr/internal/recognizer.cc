#include "tutti/asr/internal/recognizer.h"

#include <ATen/ops/tensor.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <cstddef>
#include <span>
#include <utility>

#include "tutti/asr/internal/batches.h"
#include "tutti/asr/internal/ctc.h"

namespace tutti::asr::internal {

Recognizer::Recognizer(ModelConfig config, const device::Placement& placement,
                       const RecognizerOptions& options)
    : config_(std::move(config)),
      precision_(options.precision),
      parallel_([&] { return CtcModel(config_, options.augment); }, placement,
                {.group = options.group}) {}

at::Tensor Recognizer::backward(const std::vector<Clip>& clips, const std::vector<int64_t>& batch) {
  std::vector<at::Tensor> tokens;
  std::vector<int64_t> frames;
  for (const int64_t clip : batch) {
    tokens.push_back(at::tensor(config_.tokens.encode(clips[clip].text), at::kLong));
    frames.push_back(config_.frames(clips[clip].wave.size(0)));
  }
  const auto [waves, lengths] = pad_waves(clips, batch);
  const auto [targets, target_lengths] = pad(tokens, at::kLong);

  // CTC takes its lengths on the host, and they are known there: reading them back would wait.
  const auto loss = [this](CtcModel& net, const at::Tensor& waves, const at::Tensor& lengths,
                           const at::Tensor& frames, const at::Tensor& targets,
                           const at::Tensor& target_lengths) {
    const auto listed = [](const at::Tensor& t) {
      return at::IntArrayRef(t.data_ptr<int64_t>(), t.size(0));
    };
    const train::Autocast autocast(precision_, waves.device().type());
    return dp::Loss{.sum = ctc_loss_sum(net->forward(waves, lengths), listed(frames), targets,
                                        listed(target_lengths)),
                    .count = target_lengths.clamp_min(1).sum().item<int64_t>()};
  };
  if (!model()->is_training()) model()->train();
  return parallel_.backward(loss, waves, lengths, dp::host(at::tensor(frames, at::kLong)), targets,
                            dp::host(target_lengths));
}

std::vector<std::string> Recognizer::transcribe(const std::vector<Clip>& clips) {
  const auto best_classes = [this](CtcModel& net, const at::Tensor& waves,
                                   const at::Tensor& lengths) {
    const train::Autocast autocast(precision_, waves.device().type());
    return net->forward(waves, lengths).argmax(2);
  };
  const c10::AutoGradMode no_grad(false);
  model()->eval();
  const int64_t replicas = std::ssize(devices());
  const BatchLimits limits{.clips = 16 * replicas,
                           .padded_samples = kMaxClipSeconds * config_.sample_rate * replicas};
  std::vector<std::string> texts(clips.size());
  for (const Batch& batch : sorted_batches(lengths_of(clips), limits)) {
    const auto [waves, lengths] = pad_waves(clips, batch);
    const at::Tensor best = parallel_.apply(best_classes, waves, lengths).cpu().contiguous();
    for (size_t row = 0; row < batch.size(); ++row) {
      const std::span<const int64_t> path(best.data_ptr<int64_t>() + row * best.size(1),
                                          config_.frames(clips[batch[row]].wave.size(0)));
      texts[batch[row]] = config_.tokens.decode(ctc_collapse(path, config_.tokens.blank()));
    }
  }
  return texts;
}

}  // namespace tutti::asr::internal
