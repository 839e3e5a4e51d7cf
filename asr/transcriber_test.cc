#include "tutti/asr/transcriber.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/torch.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tutti/asr/internal/inference/listener.h"
#include "tutti/asr/internal/inference/windows.h"
#include "tutti/asr/testing/tones.h"
#include "tutti/audio/read.h"
#include "tutti/internal/io/json.h"
#include "tutti/internal/io/safetensors.h"
#include "tutti/tests/support/checks.h"
#include "tutti/tests/support/devices.h"
#include "tutti/train/autocast.h"

namespace tutti::asr {
namespace {

namespace fs = std::filesystem;
using ::testing::DoubleNear;
using ::testing::ElementsAre;
using testing::error_of;
using ::testing::IsEmpty;
using testing::says;

// asr/testdata/make_golden.py made the models, and what transformers gives for these waves.
const fs::path kModels = "asr/testdata";

std::vector<at::Tensor> golden_waves() {
  io::NamedTensors golden = io::read_safetensors(kModels / "parakeet/expected.safetensors");
  std::vector<at::Tensor> waves;
  for (int64_t row = 0; row < golden["lengths"].size(0); ++row) {
    waves.push_back(golden["waves"][row].slice(0, 0, golden["lengths"][row].item<int64_t>()));
  }
  return waves;
}

class Parakeets : public testing::OnDevices {};
TUTTI_ON_ALL_DEVICES(Parakeets);

TEST_P(Parakeets, GiveTheWordsOfTransformers) {
  const std::vector<at::Tensor> waves = golden_waves();
  Transcriber transcriber(kModels / "parakeet", place(2));
  const io::Json expected = io::read_json(kModels / "parakeet/expected.json");
  for (size_t i = 0; i < waves.size(); ++i) {
    std::vector<std::string> words;
    for (const Word& word : transcriber.transcribe(waves[i].to(first_device()), 16000).words) {
      words.push_back(word.text);
    }
    EXPECT_EQ(io::Json(words), expected[i]);
  }
}

TEST_P(Parakeets, TransducersGiveTheTokensAndTimesOfTransformers) {
  for (const char* name : {"parakeet_rnnt", "parakeet_tdt"}) {
    const auto listener = internal::open_listener(kModels / name, place(2), Precision::kFloat32);
    const std::vector<Hypothesis> heard = listener->recognize(golden_waves(), 1);
    const io::Json expected = io::read_json(kModels / name / "expected.json");
    ASSERT_EQ(heard.size(), expected.size());
    for (size_t i = 0; i < heard.size(); ++i) {
      const io::Json actual = {{"tokens", heard[i].tokens},
                               {"frames", heard[i].frames},
                               {"durations", heard[i].durations}};
      EXPECT_EQ(actual, expected[i]) << name;
    }
  }
}

TEST(Transcriber, AFileAndATensorGiveTheSameOnAnyReplicasAlsoUnderAutocast) {
  torch::manual_seed(0);
  const at::Tensor wave = (torch::randn(400000) * 3000).round() / 32768;
  const fs::path file = internal::record(wave).audio;
  for (const Precision precision : {Precision::kFloat32, Precision::kInt8}) {
    Transcriber one(kModels / "parakeet_tdt", device::select("cpu"), {.precision = precision});
    const Transcript expected = one.transcribe(file);
    EXPECT_EQ(expected.seconds, 50);
    EXPECT_FALSE(expected.words.empty());
    const train::Autocast autocast(c10::kCPU, c10::kBFloat16);
    Transcriber two(kModels / "parakeet_tdt", device::select("2xcpu"), {.precision = precision});
    EXPECT_EQ(two.transcribe(audio::read(file).samples, 8000).json(""), expected.json(""));
    size_t count = 0;
    two.transcribe_all({file, "absent.wav", file}, [&](size_t i, const Transcript& transcript) {
      EXPECT_EQ(i, count++);
      EXPECT_EQ(transcript.error.starts_with("absent.wav: "), i == 1);
      EXPECT_EQ(transcript.json(""), (i == 1 ? Transcript() : expected).json(""));
      return true;
    });
    EXPECT_EQ(count, 3);
  }
}

TEST(Transcriber, SaysWhatIsWrongWithAnArgument) {
  const fs::path model = kModels / "parakeet";
  Transcriber transcriber(model, device::select("cpu"));
  const auto refusal = [&](const at::Tensor& wave) {
    return error_of([&] { transcriber.transcribe(wave, 16000); });
  };
  EXPECT_THAT(refusal(torch::zeros({2, 99})), says("one channel", "[2, 99]"));
  EXPECT_THAT(refusal(torch::zeros(99, torch::kShort)), says("real numbers"));
  EXPECT_THAT(refusal(torch::full(99, NAN)), says("not finite"));
  EXPECT_THAT(transcriber.transcribe(torch::zeros(0), 44100).words, IsEmpty());
  EXPECT_THAT(error_of([&] { transcriber.transcribe("absent.wav"); }), says("absent.wav: "));
  EXPECT_THAT(error_of([&] { Transcriber(model, device::select("cpu"), {.beam = 0}); }),
              says("beam"));
  EXPECT_THAT(
      error_of([&] { Transcriber(model, device::select("cpu"), {.hotwords = {"cat", "?"}}); }),
      says("hot word"));
  EXPECT_THAT(error_of([&] {
                Transcriber(model, device::select("sim:0"), {.precision = Precision::kInt8});
              }),
              says("int8 runs only on CPUs"));
}

TEST(Transcriber, AWeightThatIsNotFiniteIsAnError) {
  fs::copy(kModels / "parakeet_tdt", internal::test_folder());
  const fs::path path = internal::test_folder() / "model.safetensors";
  io::NamedTensors weights = io::read_safetensors(path);
  weights["encoder.layers.0.feed_forward1.linear2.weight"][1][2] = NAN;
  io::write_safetensors(path, weights);
  Transcriber transcriber(internal::test_folder(), device::select("cpu"),
                          {.precision = Precision::kInt8});
  EXPECT_THAT(error_of([&] { transcriber.transcribe(golden_waves()[0], 16000); }),
              says("not finite"));
}

constexpr int64_t kRate = 8000;

at::Tensor hiss(double seconds, double level) {
  return level * torch::randn(std::llround(seconds * kRate));
}

// A tone that swells and fades four times a second, as syllables do.
at::Tensor syllables(double seconds, double level) {
  const at::Tensor time = torch::arange(std::llround(seconds * kRate), torch::kDouble) / kRate;
  return (level * (time * 4000).sin() * (time * 4 * M_PI).sin().square()).to(torch::kFloat);
}

// The seconds at which the windows' pieces start and end, in turn.
std::vector<double> edges_of(const at::Tensor& wave) {
  internal::WindowCutter cutter(kRate, 30, 0);
  std::span rest(wave.data_ptr<float>(), wave.numel());
  std::vector<double> edges;
  for (internal::Window window; !window.total;) {
    while (cutter.hungry()) {
      const std::span block = rest.first(std::min<size_t>(rest.size(), 3333));
      block.empty() ? cutter.finish() : cutter.push(block);
      rest = rest.subspan(block.size());
    }
    window = cutter.next();
    EXPECT_LE(window.wave.size(0), 30 * kRate);
    EXPECT_EQ(window.total.value_or(wave.numel()), wave.numel());
    for (const internal::Piece& piece : window.pieces) {
      // A range that sticks out on both sides.
      const auto [begin, end] =
          window.in_recording(piece.place - 99 * kRate, piece.place + 99 * kRate);
      EXPECT_TRUE(window.wave.narrow(0, piece.place, end - begin).equal(wave.slice(0, begin, end)));
      edges.insert(edges.end(), {1.0 * begin / kRate, 1.0 * end / kRate});
    }
  }
  return edges;
}

auto at_second(double second) { return DoubleNear(second, 0.11); }

TEST(Windows, LeaveOutLongPausesOfAnyKindAtAnyGain) {
  torch::manual_seed(0);
  const at::Tensor click = torch::cat({hiss(20, 0.003), hiss(0.01, 0.5), hiss(19.99, 0.003)});
  const at::Tensor hum = 0.02 * (torch::arange(40 * kRate) * (100 * M_PI / kRate)).sin();
  for (const at::Tensor& pause : {hiss(40, 0), hiss(40, 0.003), click, hum + hiss(40, 0.001),
                                  torch::cat({hiss(20, 0), hiss(20, 0.003)})}) {
    // The second speaker is 26 dB quieter, and says one short word.
    const at::Tensor wave =
        torch::cat({pause, syllables(5, 0.6), pause, syllables(0.25, 0.03), pause});
    for (const double gain : {1.0, 0.01}) {
      EXPECT_THAT(edges_of(gain * wave),
                  ElementsAre(at_second(39.7), at_second(45.3), at_second(84.7), at_second(85.55)));
    }
  }
  EXPECT_THAT(edges_of(hiss(0.7, 0.003)), IsEmpty());
}

TEST(Windows, KeepShortPausesLoudNoiseAndFaintSpeechInNoise) {
  torch::manual_seed(0);
  const at::Tensor speech = syllables(5, 0.1);
  const at::Tensor whistle =
      0.003 * (2 * torch::arange(11.5 * kRate, torch::kDouble)).sin().to(torch::kFloat);
  for (const at::Tensor& wave :
       {torch::cat({speech, hiss(1.5, 0), speech}), hiss(11.5, 0.2),
        syllables(11.5, 0.002) + hiss(11.5, 0.001), syllables(11.5, 0.002) + whistle}) {
    EXPECT_THAT(edges_of(wave), ElementsAre(0, 11.5));
  }
}

TEST(Windows, GatherWhatLiesBetweenPausesAndEndAtOne) {
  torch::manual_seed(0);
  const at::Tensor wave = torch::cat({syllables(2, 0.5), hiss(8, 0.001)}).repeat(20);
  internal::WindowCutter cutter(kRate, 30, 2);
  cutter.push(std::span(wave.data_ptr<float>(), wave.numel()));
  cutter.finish();
  const internal::Window first = cutter.next(), second = cutter.next();
  EXPECT_EQ(first.own, first.pieces.at(10).place);
  EXPECT_TRUE(first.wave.slice(0, first.own).equal(second.wave.slice(0, 0, 2 * kRate)));
  EXPECT_EQ(second.pieces.size(), 10);
  EXPECT_NEAR(second.in_recording(4 * kRate, 5 * kRate).first, 111.1 * kRate, 0.2 * kRate);
  EXPECT_EQ(second.total, wave.numel());
}

TEST(Windows, CutLongSpeechWhereItIsQuietAndLeaveNoScrap) {
  const at::Tensor wave =
      torch::cat({syllables(20, 0.5), hiss(0.5, 0.001), syllables(9.25, 0.5), hiss(0.3, 0)});
  EXPECT_THAT(edges_of(wave),
              ElementsAre(0, DoubleNear(20.25, 0.25), DoubleNear(20.25, 0.25), 30.05));
}

}  // namespace
}  // namespace tutti::asr
