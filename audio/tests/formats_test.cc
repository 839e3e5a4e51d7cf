// Reads the test files of SciPy, CPython, hound and Lhotse, from $TUTTI_DATA/audio_formats.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/types.h>

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <span>
#include <string>

#include "tutti/audio/read.h"
#include "tutti/audio/tests/test_files.h"
#include "tutti/audio/tests/test_util.h"

namespace tutti::audio {
namespace {

class Formats : public WithFolder {
 protected:
  void SetUp() override {
    WithFolder::SetUp();
    const char* data = std::getenv("TUTTI_DATA");
    ASSERT_NE(data, nullptr) << "set TUTTI_DATA";
    root_ = std::filesystem::path(data) / "audio_formats";
  }

  torch::Tensor samples(const std::string& name) const { return read(root_ / name).samples; }

  std::filesystem::path root_;
};

TEST_F(Formats, AllDecodeFromPathAndBytesButThoseWiderThan32Bits) {
  const std::set<std::string> too_wide = {"36bit", "45bit", "53bit", "64bit"};
  int decoded = 0;
  int refused = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(root_)) {
    const auto& path = entry.path();
    if (!path.has_extension() || path.extension() == ".txt") continue;
    SCOPED_TRACE(path);
    const std::string stem = path.stem();
    if (too_wide.contains(stem.substr(stem.rfind('-') + 1))) {
      EXPECT_THAT([&] { read(path); }, Complains(path.string() + ": is WAV that"));
      ++refused;
      continue;
    }
    EXPECT_NO_THROW({
      const auto audio = read(path);
      const auto bytes = contents(path);
      EXPECT_GT(audio.samples.size(0), 0);
      EXPECT_TRUE(decode(std::as_bytes(std::span(bytes))).samples.equal(audio.samples));
      EXPECT_EQ(read(path, {.sample_rate = 16000}).samples.size(0),
                std::ceil(audio.samples.size(0) * 16000.0 / audio.sample_rate));
      ++decoded;
    });
  }
  EXPECT_EQ(refused, 4);
  EXPECT_EQ(decoded, 55);
}

TEST_F(Formats, OneRecordingIsTheSameInEveryEncoding) {
  const auto reference = samples("cpython/pluck-pcm32.wav");
  int compared = 0;
  for (const auto& entry : std::filesystem::directory_iterator(root_ / "cpython")) {
    const std::string name = entry.path().filename();
    if (!name.starts_with("pluck")) continue;
    // Companding rounds to one part in 32, and these files are dithered to their bit depth.
    const bool coarse =
        name.find("law") != std::string::npos || name.find('8') != std::string::npos;
    EXPECT_LE(error_to_peak(read(entry.path()).samples, reference), coarse ? 0.04 : 1e-3) << name;
    ++compared;
  }
  EXPECT_EQ(compared, 15);
}

TEST_F(Formats, ByteOrderAndRf64ChangeNothing) {
  const auto same = [&](const std::string& first, const std::string& second) {
    return samples("scipy/test-" + first + ".wav").equal(samples("scipy/test-" + second + ".wav"));
  };
  EXPECT_TRUE(same("44100Hz-le-1ch-4bytes", "44100Hz-be-1ch-4bytes"));
  EXPECT_TRUE(same("44100Hz-le-1ch-4bytes", "44100Hz-le-1ch-4bytes-rf64"));
  EXPECT_TRUE(same("8000Hz-le-3ch-5S-24bit", "8000Hz-be-3ch-5S-24bit"));
  EXPECT_TRUE(same("8000Hz-le-3ch-5S-24bit", "8000Hz-le-3ch-5S-24bit-rf64"));
}

TEST_F(Formats, KnownSamplesComeBackExactly) {
  for (const std::string header : {"pcmwaveformat", "waveformatex"}) {
    EXPECT_TRUE(samples("hound/" + header + "-16bit-44100Hz-mono.wav")
                    .equal(torch::tensor({2, -3, 5, -7}) / 32768.0));
  }
}

}  // namespace
}  // namespace tutti::audio
