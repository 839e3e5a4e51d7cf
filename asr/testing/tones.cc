#include "tutti/asr/testing/tones.h"

#include <ATen/CPUGeneratorImpl.h>
#include <gtest/gtest.h>
#include <sndfile.h>
#include <torch/torch.h>

#include <cstdint>
#include <memory>
#include <numbers>

#include "tutti/asr/internal/text/unicode.h"

namespace tutti::asr::internal {

std::filesystem::path test_folder() {
  const auto* test = ::testing::UnitTest::GetInstance()->current_test_info();
  auto folder =
      std::filesystem::path(::testing::TempDir()) / test->test_suite_name() / test->name();
  std::filesystem::create_directories(folder);
  return folder;
}

Utterance record(const at::Tensor& wave, const std::string& text) {
  static int64_t count = 0;
  const std::string path = test_folder() / (std::to_string(++count) + ".wav");
  SF_INFO info{};
  info.samplerate = 8000;
  info.channels = 1;
  info.format = SF_FORMAT_WAV | SF_FORMAT_FLOAT;
  SNDFILE* file = sf_open(path.c_str(), SFM_WRITE, &info);
  sf_write_float(file, wave.data_ptr<float>(), wave.numel());
  sf_close(file);
  return {.audio = path, .text = text, .origin = {std::make_shared<std::string>(path), count}};
}

at::Tensor speak_tones(const std::string& text, int64_t tone) {
  std::vector<at::Tensor> parts;
  for (const std::string& word : split_words(text)) {
    const double hertz = word == "low" ? 500 : 2000;
    parts.push_back((torch::arange(tone) * (2 * std::numbers::pi * hertz / 8000)).sin());
    parts.push_back(torch::zeros(500));
  }
  const at::Tensor wave = torch::cat(parts);
  return wave + 0.01 * torch::randn(wave.sizes(), at::detail::createCPUGenerator(tone));
}

TrainingSet tones() {
  TrainingSet set;
  for (int64_t n = 0; n < 14; ++n) {
    std::string text;
    for (int64_t bits = n + 2; bits > 1; bits /= 2) text += bits % 2 == 0 ? "low " : "high ";
    set.clips.push_back(record(speak_tones(text, 800 + 10 * n), normalize_nfc(text)));
  }
  set.sizes = measure_clips(set.clips, /*limited=*/true);
  return set;
}

ModelConfig small_config(HeadKind head, double dropout) {
  return {.mel = speech_mel(8000, 12),
          .encoder = {.bands = 12,
                      .width = 16,
                      .layers = 1,
                      .heads = 2,
                      .kernel_size = 3,
                      .dropout = dropout,
                      .subsampling_channels = 4},
          .head = head,
          .decoder_width = 16,
          .tokens = Tokens(TokenKind::kWords, {"high", "low"}),
          .window_seconds = 1};
}

}  // namespace tutti::asr::internal
