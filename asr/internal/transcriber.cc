#include "tutti/asr/internal/transcriber.h"

#include <algorithm>
#include <future>
#include <utility>
#include <vector>

#include "tutti/asr/internal/windows.h"
#include "tutti/train/progress.h"
#include "tutti/train/signals.h"

namespace tutti::asr::internal {
namespace {

// What is read at once for each replica, so that windows of similar length can share a batch.
constexpr int64_t kSecondsInGroup = 300;
constexpr int64_t kWindowsInGroup = 128;

std::vector<Window> read_group(WindowReader& reader, int64_t sample_rate, int64_t replicas) {
  std::vector<Window> group;
  int64_t room = kSecondsInGroup * sample_rate * replicas;
  while (!reader.ended() && room > 0 && std::ssize(group) < kWindowsInGroup * replicas) {
    room -= group.emplace_back(reader.next()).wave.size(0);
  }
  return group;
}

void append(const ModelConfig& config, const Window& window, const Hypothesis& heard,
            Transcript& transcript) {
  const auto rate = static_cast<double>(config.mel.sample_rate);
  transcript.seconds = (window.start + window.wave.size(0)) / rate;
  const auto time = [&](int64_t frame) {
    return std::min(window.start / rate + frame * config.frame_seconds(), transcript.seconds);
  };
  // Normalised, digital silence would look like any steady sound.
  const bool silent = !window.wave.any().item<bool>();
  for (SpeltWord& word : config.tokens.decode(silent ? std::vector<int64_t>() : heard.tokens)) {
    const double start = time(heard.frames[word.first]);
    // A transducer may emit two words in one frame.
    if (!transcript.words.empty()) {
      transcript.words.back().end = std::min(transcript.words.back().end, start);
    }
    transcript.words.push_back({std::move(word.text), start, time(heard.frames[word.last] + 1)});
  }
  if (!window.error.empty()) transcript = {.error = window.error};
}

}  // namespace

void transcribe(Recognizer& recognizer, std::span<const Utterance> recordings, int64_t beam,
                const std::function<bool(size_t, const Transcript&)>& deliver) {
  const ModelConfig& config = recognizer.config();
  WindowReader reader(recordings, config.mel.sample_rate, config.window_seconds);
  const auto read_ahead = [&] {
    return std::async(std::launch::async, read_group, std::ref(reader), config.mel.sample_rate,
                      std::ssize(recognizer.devices()));
  };
  Transcript transcript;
  for (auto next = read_ahead();;) {
    const std::vector<Window> group = next.get();
    if (group.empty()) return;
    next = read_ahead();
    std::vector<at::Tensor> waves;
    for (const Window& window : group) waves.push_back(window.wave);
    const std::vector<Hypothesis> heard = recognizer.recognize(waves, beam);
    for (size_t i = 0; i < group.size(); ++i) {
      append(config, group[i], heard[i], transcript);
      if (group[i].last && !deliver(group[i].recording, std::exchange(transcript, {}))) return;
    }
  }
}

Score evaluate(Recognizer& recognizer, std::span<const Utterance> clips,
               const EvaluateOptions& options) {
  Score score;
  BadLines bad;
  train::Progress progress("Scoring", std::ssize(clips), {.visible = options.show_progress});
  transcribe(recognizer, clips, options.beam, [&](size_t i, const Transcript& transcript) {
    const int64_t before = score.word_errors();
    const auto alignment = score.add(clips[i].text, transcript.text(), options.exact);
    if (!transcript.error.empty()) {
      bad.add(clips[i].origin, transcript.error);
    } else if (options.on_error && score.word_errors() > before) {
      options.on_error(clips[i], alignment);
    }
    progress.advance();
    return train::StopSignals::received() == 0;
  });
  bad.refuse();
  return score;
}

}  // namespace tutti::asr::internal
