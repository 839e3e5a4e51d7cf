#include "tutti/asr/internal/corpus.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cstddef>
#include <exception>
#include <map>
#include <mutex>
#include <random>
#include <stdexcept>
#include <utility>

#include "tutti/asr/internal/concurrently.h"
#include "tutti/audio/read.h"
#include "tutti/train/program.h"
#include "tutti/train/progress.h"

namespace tutti::asr::internal {

Clip load_clip(const Utterance& utterance, int64_t sample_rate) {
  // A little past the limit is enough to refuse a long file.
  const double most = kMaxClipSeconds + 1;
  const audio::ReadOptions options{
      .sample_rate = sample_rate,
      .offset_seconds = utterance.offset_seconds,
      .duration_seconds = std::min(utterance.duration_seconds.value_or(most), most)};
  const at::Tensor wave = audio::read(utterance.audio, options).samples;
  if (wave.size(0) > kMaxClipSeconds * sample_rate) {
    throw std::runtime_error(absl::StrCat(utterance.audio.string(), ": longer than the limit of ",
                                          kMaxClipSeconds, " seconds; cut it into shorter clips"));
  }
  if (!wave.isfinite().all().item<bool>()) {
    throw std::runtime_error(utterance.audio.string() + ": holds a sample that is not finite");
  }
  return {.wave = wave, .text = utterance.text, .line = utterance.line};
}

std::vector<Clip> load_clips(const std::filesystem::path& manifest,
                             const std::vector<Utterance>& utterances, int64_t sample_rate) {
  std::vector<Clip> clips(utterances.size());
  std::map<int64_t, std::string> faults;
  train::Progress progress("Reading " + manifest.filename().string(), std::ssize(utterances));
  std::mutex mutex;
  concurrently(utterances.size(), [&](size_t i) {
    try {
      clips[i] = load_clip(utterances[i], sample_rate);
    } catch (const std::exception& error) {
      const std::scoped_lock lock(mutex);
      faults[utterances[i].line] = train::error_message(error);
    }
    const std::scoped_lock lock(mutex);
    progress.advance();
  });
  refuse_bad_lines(manifest, faults);
  return clips;
}

int64_t suitable_sample_rate(const std::vector<Utterance>& utterances) {
  int lead_of_narrow = 0;
  for (size_t i = 0; i < utterances.size(); i += 1 + utterances.size() / 32) {
    try {
      const audio::Audio start = audio::read(utterances[i].audio, {.duration_seconds = 0.01});
      lead_of_narrow += start.sample_rate < 16000 ? 1 : -1;
    } catch (const std::exception&) {
      continue;  // load_clips reports it, with its line.
    }
  }
  return lead_of_narrow > 0 ? 8000 : 16000;
}

std::vector<Clip> hold_out(std::vector<Clip>& clips) {
  constexpr size_t kRun = 20;
  // One at random from each run, since a fixed stride could follow the speakers' or words' order.
  std::mt19937 random;  // NOLINT(bugprone-random-generator-seed): the split is fixed.
  std::vector<Clip> held;
  for (size_t start = 0; start + kRun <= clips.size(); start += kRun) {
    held.push_back(std::exchange(clips[start + random() % kRun], {}));
  }
  std::erase_if(clips, [](const Clip& clip) { return !clip.wave.defined(); });
  return held;
}

}  // namespace tutti::asr::internal
