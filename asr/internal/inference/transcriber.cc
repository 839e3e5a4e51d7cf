#include "tutti/asr/internal/inference/transcriber.h"

#include <algorithm>
#include <future>
#include <utility>
#include <vector>

#include "tutti/asr/internal/data/chunks.h"
#include "tutti/internal/app/progress.h"
#include "tutti/internal/app/signals.h"
#include "tutti/internal/trainer/hold.h"

namespace tutti::asr::internal {
namespace {

// What is read at once for each replica, so that chunks of similar length can share a batch.
constexpr int64_t kSecondsInGroup = 300;
constexpr int64_t kChunksInGroup = 128;

std::vector<Chunk> read_group(ChunkReader& reader, int64_t sample_rate, int64_t replicas) {
  std::vector<Chunk> group;
  int64_t room = kSecondsInGroup * sample_rate * replicas;
  while (!reader.ended() && room > 0 && std::ssize(group) < kChunksInGroup * replicas) {
    room -= group.emplace_back(reader.next()).wave.size(0);
  }
  return group;
}

// One result for each chunk.
std::vector<Hypothesis> recognize_group(Recognizer& recognizer, const std::vector<Chunk>& group,
                                        int64_t beam) {
  std::vector<size_t> audible;
  std::vector<at::Tensor> waves;
  for (size_t i = 0; i < group.size(); ++i) {
    // Normalised, digital silence would look like any steady sound.
    if (!group[i].wave.any().item<bool>()) continue;
    audible.push_back(i);
    waves.push_back(group[i].wave);
  }
  std::vector<Hypothesis> heard = recognizer.recognize(waves, beam);
  std::vector<Hypothesis> results(group.size());
  for (size_t i = 0; i < audible.size(); ++i) results[audible[i]] = std::move(heard[i]);
  return results;
}

void append(const ModelConfig& config, const Chunk& chunk, const Hypothesis& heard,
            Transcript& transcript) {
  const auto rate = static_cast<double>(config.mel.sample_rate);
  transcript.seconds = (chunk.start + chunk.wave.size(0)) / rate;
  const auto time = [&](int64_t frame) {
    return std::min(chunk.start / rate + frame * config.frame_seconds(), transcript.seconds);
  };
  for (SpeltWord& word : config.tokens.decode(heard.tokens)) {
    const double start = time(heard.frames[word.first]);
    // A transducer may emit two words in one frame.
    if (!transcript.words.empty()) {
      transcript.words.back().end = std::min(transcript.words.back().end, start);
    }
    transcript.words.push_back({std::move(word.text), start, time(heard.frames[word.last] + 1)});
  }
  if (!chunk.error.empty()) transcript = {.error = chunk.error};
}

}  // namespace

void transcribe(Recognizer& recognizer, std::span<const Utterance> recordings, int64_t beam,
                const std::function<bool(size_t, const Transcript&)>& deliver) {
  const ModelConfig& config = recognizer.config();
  ChunkReader reader(recordings, config.mel.sample_rate, config.window_seconds);
  const auto read_ahead = [&] {
    return std::async(std::launch::async, read_group, std::ref(reader), config.mel.sample_rate,
                      std::ssize(recognizer.devices()));
  };
  const auto held = trainer::hold_for_inference(recognizer.parallel());
  Transcript transcript;
  for (auto next = read_ahead();;) {
    const std::vector<Chunk> group = next.get();
    if (group.empty()) return;
    next = read_ahead();
    const std::vector<Hypothesis> heard = recognize_group(recognizer, group, beam);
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
  app::Progress progress("Scoring", std::ssize(clips), {.visible = options.show_progress});
  transcribe(recognizer, clips, options.beam, [&](size_t i, const Transcript& transcript) {
    const int64_t before = score.word_errors();
    const auto alignment = score.add(clips[i].text, transcript.text(), options.exact);
    if (!transcript.error.empty()) {
      bad.add(clips[i].origin, transcript.error);
    } else if (options.on_error && score.word_errors() > before) {
      options.on_error(clips[i], alignment);
    }
    progress.advance();
    return app::StopSignals::received() == 0;
  });
  bad.refuse();
  return score;
}

}  // namespace tutti::asr::internal
