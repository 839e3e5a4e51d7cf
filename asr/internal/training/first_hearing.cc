#include "tutti/asr/internal/training/first_hearing.h"

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "tutti/asr/internal/text/restyle.h"
#include "tutti/internal/app/logging.h"
#include "tutti/internal/app/progress.h"

namespace tutti::asr::internal {
namespace {

constexpr int64_t kMostBytesOfFrames = int64_t{4} << 30;
constexpr int64_t kSecondsInBatch = 40;

bool keeps_frames(const ModelConfig& config, const Recipe& recipe,
                  const std::vector<int64_t>& lengths) {
  if (!recipe.train_layers || recipe.masks || recipe.speed_perturbation > 0) return false;
  int64_t bytes = 0;
  for (const int64_t samples : lengths)
    bytes += config.frames(samples) * config.encoder.width * int64_t{sizeof(float)};
  if (bytes > kMostBytesOfFrames)
    LOG(INFO) << "The frozen layers' output would take over 4 GiB, so each epoch computes it";
  return bytes <= kMostBytesOfFrames;
}

}  // namespace

void hear_first(Recognizer& recognizer, const Recipe& recipe, bool may_restyle, bool shows_progress,
                TrainingSet& set) {
  const ModelConfig& config = recognizer.config();
  const int64_t rate = config.mel.sample_rate;
  std::vector<int64_t> lengths;
  for (const ClipSize& size : set.sizes) lengths.push_back(size.at(rate));
  const std::vector<std::string> said = set.texts();
  const bool keeps = keeps_frames(config, recipe, lengths),
             restyles = may_restyle && needs_style(said, config.tokens);
  if (!keeps && !restyles) return;
  if (restyles) LOG(INFO) << "The texts have no case or punctuation, so they get the model's own";

  const std::vector<Batch> batches =
      sorted_batches(lengths, {.clips = 64, .padded_samples = kSecondsInBatch * rate});
  std::vector<std::string> heard(said.size());
  set.frames.resize(keeps ? said.size() : 0);
  app::Progress progress("Listening", std::ssize(said), {.visible = shows_progress});
  const auto held = recognizer.hold_weights();
  for (size_t first = 0, step = recognizer.devices().size(); first < batches.size();
       first += step) {
    const auto some = std::span(batches).subspan(first, std::min(step, batches.size() - first));
    std::vector<std::vector<at::Tensor>> waves;
    for (const Batch& batch : some) {
      waves.emplace_back();
      for (const int64_t clip : batch) waves.back().push_back(set.read(clip, rate));
    }
    auto results = recognizer.hear(waves, restyles);
    for (size_t i = 0; i < some.size(); ++i) {
      for (size_t row = 0; row < some[i].size(); ++row) {
        const int64_t clip = some[i][row];
        if (keeps) set.frames[clip] = results[i].frames[row];
        for (const SpeltWord& word : config.tokens.decode(results[i].tokens[row]))
          heard[clip] += word.text + " ";
        progress.advance();
      }
    }
  }
  if (!restyles) return;
  set.styled = restyle(said, heard);
  for (size_t i = 0; i < said.size(); ++i) {
    if (!config.tokens.spells(set.styled[i]) ||
        !config.fits(config.tokens.encode(set.styled[i]), lengths[i]))
      set.styled[i] = said[i];
  }
}

}  // namespace tutti::asr::internal
