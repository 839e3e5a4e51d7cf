#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tutti/asr/transcript.h"
#include "tutti/device/policy.h"

namespace tutti::asr {

enum class Precision {
  kFloat32,
  kBFloat16,  // Under autocast.
  kInt8,      // Only on CPUs. The weights are rounded while they are read.
};

struct TranscriberOptions {
  Precision precision = Precision::kFloat32;
  // The hypotheses that the search keeps, from 1 to 128; 1 is greedy.
  int64_t beam = 1;
  // The channel of each file to listen to, from 0. By default all are mixed.
  std::optional<int64_t> channel = std::nullopt;
  // The audio track of each file, from 0. By default it is the one that the file marks, and
  // Transcript::warning says which that is.
  std::optional<int64_t> track = std::nullopt;
  // Words and phrases to favour, in any letter case. They are written as they stand here.
  std::vector<std::string> hotwords = {};
};

// Turns speech of any length into words with their times. Calls from several threads take turns.
//
//   asr::Transcriber transcriber("parakeet");
//   std::cout << transcriber.transcribe("talk.mp3").text();
class Transcriber {
 public:
  // Opens a folder that //asr:train wrote, or a Parakeet from Hugging Face. Throws
  // std::runtime_error with the file that is unusable, and std::invalid_argument for bad options.
  explicit Transcriber(const std::filesystem::path& folder,
                       const device::Placement& placement = device::select("auto"),
                       const TranscriberOptions& options = {});
  Transcriber(Transcriber&&) noexcept;
  Transcriber& operator=(Transcriber&&) noexcept;
  ~Transcriber();

  // Any file that audio::read takes. Throws std::runtime_error, starting with the path, if it is
  // unreadable.
  Transcript transcribe(const std::filesystem::path& file);

  // `wave` is [samples] or [1, samples] of finite real numbers, on any device. Throws
  // std::invalid_argument otherwise, or for a rate that audio::resample refuses.
  Transcript transcribe(const at::Tensor& wave, int64_t sample_rate);

  // Faster than one by one. Calls `deliver` with each file's index and transcript, in order, until
  // that returns false. An unreadable file gets Transcript::error, and the others go on.
  void transcribe_all(const std::vector<std::filesystem::path>& files,
                      const std::function<bool(size_t, const Transcript&)>& deliver);

  // Calls `deliver` with the words of each window as soon as they are final, until that returns
  // false. Times count from the start, and Transcript::seconds is where the window ends. Only WAV
  // is decoded before the input has ended. Throws std::runtime_error if it is unreadable.
  void transcribe_standard_input(const std::function<bool(const Transcript&)>& deliver);

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace tutti::asr
