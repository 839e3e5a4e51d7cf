// Benchmarks whose names contain "Cuda" need a GPU; leave them out with --benchmark_filter=-Cuda.

#include <ATen/Parallel.h>
#include <benchmark/benchmark.h>
#include <malloc.h>
#include <sndfile.h>
#include <torch/cuda.h>
#include <torch/types.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <functional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "tutti/audio/cqt.h"
#include "tutti/audio/gammatonegram.h"
#include "tutti/audio/inverse_stft.h"
#include "tutti/audio/log_mel.h"
#include "tutti/audio/mel_spectrogram.h"
#include "tutti/audio/mel_stream.h"
#include "tutti/audio/mfcc.h"
#include "tutti/audio/read.h"
#include "tutti/audio/spec_augment.h"
#include "tutti/audio/stft.h"

namespace tutti::audio {
namespace {

using torch::Tensor;

constexpr int64_t kRate = 16000;
constexpr MelOptions kMel{.sample_rate = kRate, .n_fft = 400, .hop_length = 160, .n_mels = 64};
constexpr StftOptions kStft{.n_fft = 400, .hop_length = 160};

// Prepares an operation's input from waves, and returns the operation.
using Run = std::function<Tensor()>;
using Feature = std::function<Run(const Tensor& waves)>;

template <typename Holder>
Run bound(Holder module, const Tensor& input) {
  module->to(input.device());
  return [module, input]() mutable {
    if constexpr (std::is_same_v<Holder, LogMel>) {
      return std::get<0>(module->forward(input));
    } else {
      return module->forward(input);
    }
  };
}

std::vector<std::pair<std::string, Feature>> features() {
  return {
      {"Mel", [](const Tensor& x) { return bound(MelSpectrogram(kMel), x); }},
      {"LogMel", [](const Tensor& x) { return bound(LogMel(LogMelOptions{kMel, true}), x); }},
      {"Mfcc", [](const Tensor& x) { return bound(Mfcc(MfccOptions{kMel}), x); }},
      {"Gammatonegram",
       [](const Tensor& x) { return bound(Gammatonegram(GammatoneOptions{kRate, 400, 160}), x); }},
      {"Cqt", [](const Tensor& x) { return bound(Cqt(CqtOptions{kRate}), x); }},
      {"Stft", [](const Tensor& x) { return bound(Stft(kStft), x); }},
      {"InverseStft",
       [](const Tensor& x) {
         return bound(InverseStft(InverseStftOptions{400, 160}), bound(Stft(kStft), x)());
       }},
  };
}

Run mel_backward(const Tensor& waves) {
  const auto input = waves.detach().requires_grad_();
  return [input, forward = bound(MelSpectrogram(kMel), input)] {
    forward().sum().backward();
    return input.grad();
  };
}

Run spec_augment(const Tensor& waves) {
  return bound(SpecAugment(), bound(MelSpectrogram(kMel), waves)());
}

// 32 clips of 10 s, on state.range(0) threads.
void batch(benchmark::State& state, const Feature& feature, c10::DeviceType device) {
  const bool cuda = device == c10::kCUDA;
  if (cuda && !torch::cuda::is_available()) return state.SkipWithError("there is no GPU");
  at::set_num_threads(state.range(0));
  const auto run = feature(torch::randn({32, 10 * kRate}, device));
  const auto step = [&] {
    run();
    if (cuda) torch::cuda::synchronize();
  };
  step();
  for ([[maybe_unused]] auto _ : state) step();
}

double status_megabytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (double kibibytes = 0; word == field && status >> kibibytes) return kibibytes * 1024 / 1e6;
  }
  throw std::runtime_error("/proc/self/status has no " + field);
}

double seconds_of(const Run& run) {
  // Otherwise only the short run would find its pages already mapped.
  malloc_trim(0);
  const auto start = std::chrono::steady_clock::now();
  run();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// Reports the peak memory beyond the hour's input and output, and the median ratio of its time to
// that of the runs of 6 minutes just before and after it.
void compare_lengths(benchmark::State& state, const Run& six_minutes, const Run& hour) {
  at::set_num_threads(1);
  six_minutes();
  malloc_trim(0);
  std::ofstream("/proc/self/clear_refs") << "5";  // Resets the peak.
  const double before = status_megabytes("VmRSS:");
  const double output = static_cast<double>(hour().nbytes()) / 1e6;
  state.counters["extra_MB"] = status_megabytes("VmHWM:") - before - output;
  std::vector<double> ratios;
  for ([[maybe_unused]] auto _ : state) {
    const double first = seconds_of(six_minutes);
    const double seconds = seconds_of(hour);
    ratios.push_back(2 * seconds / (first + seconds_of(six_minutes)));
    state.SetIterationTime(seconds);
  }
  std::ranges::sort(ratios);
  state.counters["times_6_minutes"] = ratios[ratios.size() / 2];
}

void hour_of(benchmark::State& state, const Feature& feature) {
  const auto waves = torch::rand({3600 * kRate});
  compare_lengths(state, feature(waves.slice(0, 0, 360 * kRate)), feature(waves));
}

// A 16-bit WAV file at 22,050 Hz, read at 16 kHz.
void hour_of_reading(benchmark::State& state) {
  const auto path =
      std::filesystem::temp_directory_path() / ("tutti-hour-" + std::to_string(getpid()));
  SF_INFO info{};
  info.samplerate = 22050;
  info.channels = 1;
  info.format = SF_FORMAT_WAV | SF_FORMAT_PCM_16;
  SNDFILE* file = sf_open(path.c_str(), SFM_WRITE, &info);
  if (file == nullptr) return state.SkipWithError(sf_strerror(nullptr));
  const auto second = torch::rand({22050});
  for (int i = 0; i < 3600; ++i) sf_writef_float(file, second.data_ptr<float>(), second.size(0));
  sf_close(file);
  compare_lengths(
      state, [&] { return read(path, {.sample_rate = kRate, .duration_seconds = 360}).samples; },
      [&] { return read(path, {.sample_rate = kRate}).samples; });
  std::filesystem::remove(path);
}

void stream_chunk(benchmark::State& state) {
  MelStream stream{MelSpectrogram(kMel)};
  const auto chunk = torch::randn({state.range(0)});
  for ([[maybe_unused]] auto _ : state) stream.push(chunk);
}

[[maybe_unused]] const bool kRegistered = [] {
  const auto add_batch = [](const std::string& name, const Feature& feature) {
    for (const auto device : {c10::kCPU, c10::kCUDA}) {
      const bool cpu = device == c10::kCPU;
      benchmark::RegisterBenchmark((cpu ? "Batch/" : "CudaBatch/") + name, batch, feature, device)
          ->ArgName("threads")
          ->DenseRange(1, cpu ? 2 : 1)
          ->UseRealTime()
          ->Unit(benchmark::kMillisecond);
    }
  };
  for (const auto& [name, feature] : features()) add_batch(name, feature);
  add_batch("MelBackward", mel_backward);
  add_batch("SpecAugment", spec_augment);
  benchmark::RegisterBenchmark("MelStream", stream_chunk)->ArgName("samples")->Arg(160)->Arg(1600);
  const auto as_hour = [](auto* added) {
    added->Iterations(3)->UseManualTime()->Unit(benchmark::kMillisecond);
  };
  for (const auto& [name, feature] : features()) {
    as_hour(benchmark::RegisterBenchmark("Hour/" + name, hour_of, feature));
  }
  as_hour(benchmark::RegisterBenchmark("Hour/Read", hour_of_reading));
  return true;
}();

}  // namespace
}  // namespace tutti::audio
