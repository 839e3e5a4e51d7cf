#include "tutti/asr/internal/trainer.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <torch/optim/adamw.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <sstream>
#include <stdexcept>

#include "tutti/asr/internal/batches.h"
#include "tutti/asr/internal/ctc.h"
#include "tutti/dp/clip.h"
#include "tutti/dp/sampler.h"
#include "tutti/train/progress.h"
#include "tutti/train/schedule.h"

namespace tutti::asr::internal {
namespace {

// Reading the loss waits for the device.
constexpr int64_t kStepsBetweenReadings = 25;

// Batches of clips longer than this hold fewer of them.
constexpr int64_t kBudgetSecondsPerClip = 10;

}  // namespace

std::vector<int64_t> drop_unalignable(const ModelConfig& config, std::vector<Clip>& clips) {
  std::vector<int64_t> lines;
  std::erase_if(clips, [&](const Clip& clip) {
    const int64_t needed = std::max<int64_t>(ctc_min_frames(config.tokens.encode(clip.text)), 1);
    if (config.frames(clip.wave.size(0)) >= needed) return false;
    lines.push_back(clip.line);
    return true;
  });
  return lines;
}

void fit(Recognizer& recognizer, const std::vector<Clip>& clips, const TrainOptions& options) {
  const Recipe& recipe = options.recipe;
  const std::vector<int64_t> lengths = lengths_of(clips);
  const BatchLimits limits{.clips = recipe.batch_size,
                           .padded_samples = recipe.batch_size * kBudgetSecondsPerClip *
                                             recognizer.config().sample_rate};
  const auto batches_of = [&](int64_t epoch) {
    return bucketed_batches(lengths, limits, options.seed, epoch);
  };
  int64_t steps = 0;
  for (int64_t epoch = 1; epoch <= recipe.epochs; ++epoch) steps += std::ssize(batches_of(epoch));
  const train::WarmupCosine schedule{.peak = recipe.learning_rate,
                                     .warmup_steps = std::llround(recipe.warmup * steps),
                                     .total_steps = steps};
  const std::vector<at::Tensor> parameters = recognizer.model()->parameters();
  torch::optim::AdamW optimizer(
      parameters,
      torch::optim::AdamWOptions().betas({0.9, 0.98}).weight_decay(recipe.weight_decay));

  int64_t step = 0;
  const auto run_epoch = [&](int64_t epoch) {
    const std::vector<Batch> batches = batches_of(epoch);
    train::Progress progress(absl::StrCat("Epoch ", epoch, "/", recipe.epochs), std::ssize(batches),
                             {.visible = options.group.rank() == 0});
    at::Tensor total;
    for (const Batch& batch : batches) {
      optimizer.param_groups().front().options().set_lr(schedule.at(step++));
      optimizer.zero_grad();
      const at::Tensor loss = recognizer.backward(clips, dp::rank_share(batch, options.group));
      dp::clip_grad_norm(parameters, recipe.max_gradient_norm);
      optimizer.step();

      total = total.defined() ? total + loss : loss;
      if (options.after_step) options.after_step(step, loss);
      if (step % kStepsBetweenReadings == 0) {
        progress.set_note(absl::StrFormat("loss %.3f", loss.item<double>()));
      }
      progress.advance();
    }
    return total.item<double>() / std::ssize(batches);
  };
  for (int64_t epoch = 1; epoch <= recipe.epochs; ++epoch) {
    const double loss = run_epoch(epoch);
    if (!std::isfinite(loss)) {
      throw std::runtime_error(absl::StrCat("the loss stopped being finite in epoch ", epoch,
                                            ": try a lower --learning_rate"));
    }
    if (options.after_epoch) options.after_epoch(epoch, loss);
  }
}

WordErrors evaluate(Recognizer& recognizer, const std::vector<Clip>& clips,
                    const dp::ProcessGroup& group) {
  std::vector<Clip> share;
  for (size_t i = group.rank(); i < clips.size(); i += group.size()) share.push_back(clips[i]);
  const std::vector<std::string> texts = recognizer.transcribe(share);
  WordErrors own;
  for (size_t i = 0; i < share.size(); ++i) own.add(share[i].text, texts[i]);

  WordErrors total;
  for (const std::string& counts : group.all_gather(absl::StrCat(own.errors, " ", own.words))) {
    WordErrors part;
    std::istringstream(counts) >> part.errors >> part.words;
    total.errors += part.errors;
    total.words += part.words;
  }
  return total;
}

}  // namespace tutti::asr::internal
