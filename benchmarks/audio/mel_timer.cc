// For each line "n_fft threads" on standard input, computes the mel spectrogram that
// compare_mel.py describes, and prints the seconds that it took and its sum.

#include <ATen/Parallel.h>
#include <torch/types.h>

#include <chrono>
#include <cstdint>
#include <iomanip>
#include <iostream>
#include <map>

#include "tutti/audio/mel_spectrogram.h"

int main() {
  namespace audio = tutti::audio;
  torch::manual_seed(0);
  const auto waves = torch::rand({32, 160'000}) - 0.5;
  std::map<int64_t, audio::MelSpectrogram> modules;
  int64_t n_fft = 0;
  int threads = 0;
  while (std::cin >> n_fft >> threads) {
    auto& mel = modules.try_emplace(n_fft, audio::MelOptions{16000, n_fft, 160, 64}).first->second;
    if (threads != at::get_num_threads()) at::set_num_threads(threads);
    const auto start = std::chrono::steady_clock::now();
    const auto power = mel->forward(waves);
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    std::cout << std::setprecision(9) << seconds.count() << ' ' << power.sum().item<double>()
              << '\n'
              << std::flush;
  }
}
