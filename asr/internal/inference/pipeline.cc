#include "tutti/asr/internal/inference/pipeline.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "tutti/asr/internal/inference/chunks.h"
#include "tutti/internal/base/pipeline.h"
#include "tutti/internal/decoding/live_reader.h"

namespace tutti::asr::internal {
namespace {

// What is read at once for each replica, so that chunks of similar length can share a batch.
constexpr int64_t kSecondsInGroup = 120;
constexpr int64_t kChunksInGroup = 128;

// Gives the chunks in turn, and then nothing.
using ChunkSource = std::function<std::optional<Chunk>()>;

std::vector<Chunk> read_group(const ChunkSource& source, int64_t sample_rate, int64_t replicas) {
  std::vector<Chunk> group;
  int64_t room = kSecondsInGroup * sample_rate * replicas;
  while (room > 0 && std::ssize(group) < kChunksInGroup * replicas) {
    std::optional<Chunk> chunk = source();
    if (!chunk) break;
    room -= group.emplace_back(std::move(*chunk)).wave.size(0);
  }
  return group;
}

// One result for each chunk.
std::vector<Hypothesis> recognize_group(Listener& listener, const std::vector<Chunk>& group,
                                        const SearchOptions& search) {
  std::vector<size_t> audible;
  std::vector<at::Tensor> waves;
  for (size_t i = 0; i < group.size(); ++i) {
    // Normalised, digital silence would look like any steady sound.
    if (!group[i].wave.any().item<bool>()) continue;
    audible.push_back(i);
    waves.push_back(group[i].wave);
  }
  std::vector<Hypothesis> heard = listener.recognize(waves, search);
  std::vector<Hypothesis> results(group.size());
  for (size_t i = 0; i < audible.size(); ++i) results[audible[i]] = std::move(heard[i]);
  return results;
}

void append(const ModelConfig& config, const Chunk& chunk, const Hypothesis& heard,
            Transcript& transcript) {
  const auto rate = static_cast<double>(config.mel.sample_rate);
  const int64_t frame_size = config.mel.hop_length * config.encoder.subsampling_factor;
  for (SpeltWord& word : config.tokens.decode(heard.tokens, heard.matches)) {
    const int64_t frames = heard.durations.empty() ? 1 : heard.durations[word.last];
    const int64_t from = heard.frames[word.first] * frame_size;
    const int64_t to = (heard.frames[word.last] + std::max<int64_t>(frames, 1)) * frame_size;
    if (chunk.own < chunk.wave.size(0) && (from + to) / 2 >= chunk.own) break;
    const auto [start, end] = chunk.in_recording(from, to);
    Word next{std::move(word.text), start / rate, end / rate};
    for (size_t i = word.first; i <= word.last; ++i) next.confidence *= heard.probabilities[i];
    if (!transcript.words.empty()) {
      // A transducer may emit two words in one frame.
      Word& before = transcript.words.back();
      before.end = std::min(before.end, next.start);
      before.start = std::min(before.start, before.end);
    }
    transcript.words.push_back(std::move(next));
  }
  transcript.seconds = chunk.total.value_or(0) / rate;
  transcript.warning = chunk.warning;
  if (heard.log_probability < kBrokenScore / 2) {
    transcript.error = "the model's scores are not finite; its weights may be damaged";
  }
  if (!chunk.error.empty()) transcript.error = chunk.error;
  if (!transcript.error.empty()) transcript = {.error = transcript.error};
}

void transcribe_chunks(Listener& listener, const ChunkSource& source, const SearchOptions& search,
                       const std::function<bool(size_t, Transcript)>& deliver) {
  const ModelConfig& config = listener.config();
  const auto held = listener.hold_weights();
  base_internal::Pipeline groups(
      {.threads = 1, .ahead = 1}, [&](int64_t /*number*/, int /*thread*/) {
        return std::make_shared<std::vector<Chunk>>(
            read_group(source, config.mel.sample_rate, std::ssize(listener.devices())));
      });
  Transcript transcript;
  while (true) {
    const std::vector<Chunk> group = std::move(*groups.take<std::vector<Chunk>>());
    if (group.empty()) return;
    const std::vector<Hypothesis> heard = recognize_group(listener, group, search);
    for (size_t i = 0; i < group.size(); ++i) {
      append(config, group[i], heard[i], transcript);
      if (group[i].total && !deliver(group[i].recording, std::exchange(transcript, {}))) return;
    }
  }
}

}  // namespace

void transcribe(Listener& listener, std::span<const Utterance> recordings,
                const SearchOptions& search,
                const std::function<bool(size_t, const Transcript&)>& deliver) {
  const ModelConfig& config = listener.config();
  ChunkReader reader(recordings, config.mel.sample_rate, config.window_seconds,
                     config.context_seconds);
  const auto source = [&] { return reader.ended() ? std::nullopt : std::optional(reader.next()); };
  transcribe_chunks(listener, source, search, [&](size_t i, Transcript transcript) {
    for (std::string* text : {&transcript.error, &transcript.warning}) {
      if (!text->empty()) *text = recordings[i].audio + ": " + *text;
    }
    return deliver(i, transcript);
  });
}

void transcribe_standard_input(Listener& listener, const decoding::Choice& choice,
                               const SearchOptions& search,
                               const std::function<bool(const Transcript&)>& deliver) {
  const ModelConfig& config = listener.config();
  const auto held = listener.hold_weights();
  decoding::LiveReader reader(config.mel.sample_rate, choice);
  WindowCutter cutter(config.mel.sample_rate, config.window_seconds, config.context_seconds);
  bool ended = false;
  // It reads on while the model works, so that a recorder loses nothing.
  base_internal::Pipeline chunks(
      {.threads = 1, .ahead = 1}, [&](int64_t /*number*/, int /*thread*/) {
        if (ended) return std::make_shared<Chunk>();
        const auto chunk = std::make_shared<Chunk>(Chunk{cutter.next_from(reader)});
        ended = chunk->total.has_value();
        if (ended) chunk->warning = reader.warning().value_or("");
        return chunk;
      });
  while (true) {
    const Chunk chunk = std::move(*chunks.take<Chunk>());
    Transcript window;
    append(config, chunk, recognize_group(listener, {chunk}, search)[0], window);
    if (!window.error.empty()) throw std::runtime_error(window.error);
    if (!chunk.total)
      window.seconds = static_cast<double>(chunk.in_recording(chunk.own - 1, chunk.own).second) /
                       static_cast<double>(config.mel.sample_rate);
    if (!deliver(window) || chunk.total) return;
  }
}

Transcript transcribe_samples(Listener& listener, std::span<const float> samples,
                              const SearchOptions& search) {
  const int64_t rate = listener.config().mel.sample_rate;
  WindowCutter cutter(rate, listener.config().window_seconds, listener.config().context_seconds);
  bool ended = false;
  const auto source = [&]() -> std::optional<Chunk> {
    if (ended) return std::nullopt;
    while (cutter.hungry()) {
      const std::span block = samples.first(std::min<size_t>(samples.size(), rate));
      block.empty() ? cutter.finish() : cutter.push(block);
      samples = samples.subspan(block.size());
    }
    Chunk chunk{cutter.next()};
    ended = chunk.total.has_value();
    return chunk;
  };
  Transcript result;
  transcribe_chunks(listener, source, search, [&](size_t, Transcript transcript) {
    result = std::move(transcript);
    return true;
  });
  if (!result.error.empty()) throw std::runtime_error(result.error);
  return result;
}

}  // namespace tutti::asr::internal
