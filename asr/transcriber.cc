#include "tutti/asr/transcriber.h"

#include <c10/util/StringUtil.h>

#include <mutex>
#include <stdexcept>

#include "tutti/asr/internal/inference/listener.h"
#include "tutti/asr/internal/inference/pipeline.h"
#include "tutti/audio/read.h"

namespace tutti::asr {

struct Transcriber::State {
  internal::SearchOptions search() const { return {options.beam, &hotwords}; }

  TranscriberOptions options;
  internal::Hotwords hotwords;
  std::unique_ptr<internal::Listener> listener;
  // Recursive, since `deliver` may transcribe something else.
  std::recursive_mutex turn;
};

Transcriber::Transcriber(const std::filesystem::path& folder, const device::Placement& placement,
                         const TranscriberOptions& options)
    : state_(std::make_unique<State>()) {
  if (options.beam < 1 || options.beam > 128) {
    throw std::invalid_argument(
        c10::str("Transcriber: beam must be from 1 to 128, not ", options.beam));
  }
  if (options.channel.value_or(0) < 0) {
    throw std::invalid_argument(
        c10::str("Transcriber: channel must be at least 0, not ", *options.channel));
  }
  if (options.track.value_or(0) < 0) {
    throw std::invalid_argument(
        c10::str("Transcriber: track must be at least 0, not ", *options.track));
  }
  state_->options = options;
  state_->listener = internal::open_listener(folder, placement, options.precision);
  state_->hotwords = internal::hotwords_for(*state_->listener, options.hotwords);
}

Transcriber::Transcriber(Transcriber&&) noexcept = default;
Transcriber& Transcriber::operator=(Transcriber&&) noexcept = default;
Transcriber::~Transcriber() = default;

Transcript Transcriber::transcribe(const std::filesystem::path& file) {
  Transcript result;
  transcribe_all({file}, [&](size_t, const Transcript& transcript) {
    result = transcript;
    return true;
  });
  if (!result.error.empty()) throw std::runtime_error(result.error);
  return result;
}

Transcript Transcriber::transcribe(const at::Tensor& wave, int64_t sample_rate) {
  if (!wave.defined()) throw std::invalid_argument("Transcriber: the wave is undefined");
  if (!wave.is_floating_point() || (wave.dim() != 1 && (wave.dim() != 2 || wave.size(0) != 1))) {
    throw std::invalid_argument(
        c10::str("Transcriber: the wave must be one channel of real numbers with full scale at 1, "
                 "[samples] or [1, samples], not ",
                 wave.toString(), wave.sizes()));
  }
  at::Tensor samples = wave.detach().flatten().to(at::kCPU, at::kFloat);
  if (!samples.isfinite().all().item<bool>()) {
    throw std::invalid_argument("Transcriber: the wave has samples that are not finite");
  }
  const std::scoped_lock lock(state_->turn);
  internal::Listener& listener = *state_->listener;
  samples = audio::resample(samples, sample_rate, listener.config().mel.sample_rate).contiguous();
  return internal::transcribe_samples(
      listener, {samples.data_ptr<float>(), static_cast<size_t>(samples.numel())},
      state_->search());
}

void Transcriber::transcribe_standard_input(const std::function<bool(const Transcript&)>& deliver) {
  const std::scoped_lock lock(state_->turn);
  const std::string name = "standard input: ";
  bool is_delivering = false;
  try {
    internal::transcribe_standard_input(
        *state_->listener, {.channel = state_->options.channel, .track = state_->options.track},
        state_->search(), [&](Transcript window) {
          if (!window.warning.empty()) window.warning = name + window.warning;
          is_delivering = true;
          const bool goes_on = deliver(window);
          is_delivering = false;
          return goes_on;
        });
  } catch (const std::runtime_error& error) {
    if (is_delivering) throw;
    throw std::runtime_error(name + error.what());
  }
}

void Transcriber::transcribe_all(const std::vector<std::filesystem::path>& files,
                                 const std::function<bool(size_t, const Transcript&)>& deliver) {
  std::vector<internal::Utterance> recordings;
  for (const std::filesystem::path& file : files) {
    recordings.push_back(
        {.audio = file, .channel = state_->options.channel, .track = state_->options.track});
  }
  const std::scoped_lock lock(state_->turn);
  internal::transcribe(*state_->listener, recordings, state_->search(), deliver);
}

}  // namespace tutti::asr
