// Usage: transform_timer FILE CLIPS SAMPLES, where the file holds the clips as float32.
// For each line "transform threads" on standard input, runs what compare_transforms.py describes,
// and prints the seconds that it took and the norm of its result.

#include <ATen/Parallel.h>
#include <torch/types.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <iomanip>
#include <iostream>
#include <map>
#include <string>

#include "tutti/audio/cfp.h"
#include "tutti/audio/griffin_lim.h"
#include "tutti/audio/inverse_mel.h"
#include "tutti/audio/mel_spectrogram.h"
#include "tutti/audio/stft.h"
#include "tutti/audio/vqt.h"

int main(int argc, char** argv) {
  namespace audio = tutti::audio;
  if (argc != 4) {
    std::cerr << "Usage: transform_timer FILE CLIPS SAMPLES\n";
    return 2;
  }
  const int64_t clips = std::stoll(argv[2]);
  const auto waves = torch::from_file(argv[1], false, clips * std::stoll(argv[3]), torch::kFloat)
                         .view({clips, -1})
                         .clone();
  const auto magnitudes =
      audio::Stft(audio::StftOptions{.format = audio::SpectrumFormat::kMagnitude})->forward(waves);
  const auto bind = [](auto module, const torch::Tensor& input) {
    return [module, input]() mutable { return module->forward(input); };
  };
  const std::map<std::string, std::function<torch::Tensor()>> transforms = {
      {"vqt", bind(audio::Vqt(audio::VqtOptions{.gamma = 5}), waves)},
      {"cfp", bind(audio::Cfp(), waves)},
      {"griffin_lim", bind(audio::GriffinLim(), magnitudes)},
      {"inverse_mel", bind(audio::InverseMel(), audio::MelSpectrogram()->forward(waves))}};
  std::string name;
  int threads = 0;
  while (std::cin >> name >> threads) {
    if (threads != at::get_num_threads()) at::set_num_threads(threads);
    const auto start = std::chrono::steady_clock::now();
    const auto result = transforms.at(name)();
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    std::cout << std::setprecision(9) << seconds.count() << ' '
              << result.to(torch::kDouble).norm().item<double>() << '\n'
              << std::flush;
  }
}
