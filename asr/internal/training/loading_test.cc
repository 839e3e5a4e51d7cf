#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/torch.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <random>
#include <set>
#include <vector>

#include "tutti/asr/internal/data/batches.h"
#include "tutti/asr/internal/data/clips.h"
#include "tutti/asr/internal/inference/chunks.h"
#include "tutti/asr/internal/training/loader.h"
#include "tutti/asr/testing/tones.h"
#include "tutti/audio/read.h"
#include "tutti/tests/support/checks.h"

namespace tutti::asr::internal {
namespace {

using testing::error_of;
using testing::says;

TEST(Clips, TheirSizesAreWhatReadingGives) {
  std::vector<Utterance> clips = {record(torch::rand(16001))};
  clips[0].offset_seconds = 0.5;
  const std::vector<ClipSize> sizes = measure_clips(clips, /*limited=*/true);
  EXPECT_EQ(suitable_sample_rate(sizes), 8000);
  for (const int64_t rate : {7273, 8000, 16000}) {
    EXPECT_EQ(read_clip(clips[0], rate).size(0), sizes[0].at(rate));
  }
}

TEST(Clips, GiveTheirOwnChannel) {
  const at::Tensor pairs = torch::rand({1000, 2});
  std::vector<Utterance> clips = {record(torch::zeros(1))};
  // AU's mark, header size, data size, code for floats, rate and channels.
  const at::Tensor header = torch::tensor({0x2e736e64, 24, 8000, 6, 8000, 2}, torch::kInt);
  const at::Tensor file = torch::cat({header, pairs.flatten().view(torch::kInt)});
  std::ofstream(clips[0].audio).write(static_cast<const char*>(file.data_ptr()), 4 * file.numel());
  clips[0].channel = 1;
  EXPECT_EQ(measure_clips(clips, /*limited=*/true)[0].samples, 1000);
  EXPECT_TRUE(read_clip(clips[0], 8000).equal(pairs.select(1, 1)));
  clips[0].channel = 2;
  EXPECT_THAT(error_of([&] { measure_clips(clips, /*limited=*/true); }),
              says(clips[0].origin.name(), "has no channel 2"));
}

TEST(Clips, BadAudioIsReportedByLineAndPath) {
  std::vector<Utterance> clips = {record(torch::zeros(8000 * (kMaxClipSeconds + 1))),
                                  record(torch::zeros(1))};
  clips[1].audio = "absent.wav";
  clips.push_back(record(torch::zeros(400)));
  clips[2].duration_seconds = 400;
  clips[2].has_end = true;
  EXPECT_THAT(error_of([&] { measure_clips(clips, /*limited=*/true); }),
              says(clips[0].origin.name(), "limit of 120 seconds", "must be in seconds",
                   clips[1].origin.name() + ": absent.wav"));
}

TEST(Chunks, JoinToTheWholeRecordingAtAnyRate) {
  const std::vector<Utterance> recordings = {record(torch::rand(100001))};
  for (const int64_t rate : {8000, 11025}) {
    std::vector<at::Tensor> waves;
    int64_t start = 0;
    for (ChunkReader reader(recordings, rate, 2); !reader.ended();) {
      const Chunk chunk = reader.next();
      EXPECT_EQ(chunk.pieces.at(0).start, start);
      EXPECT_LE(chunk.wave.size(0), 2 * rate);
      start += waves.emplace_back(chunk.wave).size(0);
    }
    EXPECT_TRUE(torch::cat(waves).equal(audio::read(recordings[0].audio, {rate}).samples));
  }
}

TEST(Chunks, StartAfreshInEachRecording) {
  const std::vector<Utterance> recordings = {record(torch::rand(20000)), record(torch::rand(900))};
  ChunkReader reader(recordings, 8000, 1);
  while (!reader.next().total) {
  }
  const Chunk second = reader.next();
  EXPECT_EQ(second.recording, 1);
  EXPECT_EQ(second.pieces.at(0).start, 0);
  EXPECT_EQ(second.wave.size(0), 900);
  EXPECT_TRUE(second.total == 900 && reader.ended());
}

TEST(Batches, HoldEachClipOnceWithinTheLimitsAndWithLittlePadding) {
  std::vector<int64_t> lengths(501);
  std::mt19937_64 random(lengths.size());
  for (int64_t& length : lengths) length = 10 + random() % 1000;
  const BatchLimits limits{.clips = 8, .padded_samples = 5000};
  for (const auto& batches :
       {sorted_batches(lengths, limits), bucketed_batches(lengths, limits, random)}) {
    std::vector<int> uses(lengths.size());
    double samples = 0;
    double padded = 0;
    for (const Batch& batch : batches) {
      for (const int64_t clip : batch) {
        ++uses.at(clip);
        samples += lengths[clip];
        EXPECT_LE(lengths[clip], lengths[batch.back()]);
      }
      EXPECT_LE(batch.size(), 8);
      EXPECT_LE(lengths[batch.back()] * std::ssize(batch), 5000);
      padded += lengths[batch.back()] * std::ssize(batch);
    }
    EXPECT_THAT(uses, ::testing::Each(1));
    EXPECT_LT(padded / samples, 1.2);  // Unsorted batches would give about 1.75.
  }
  EXPECT_EQ(sorted_batches({9999, 9999}, limits).size(), 2);
}

TEST(Batches, PadWithZerosAndMayBeEmpty) {
  const auto [padded, lengths] = pad({torch::ones(2), torch::ones(0)}, torch::kFloat);
  EXPECT_TRUE(padded.equal(torch::tensor({{1.F, 1.F}, {0.F, 0.F}})));
  EXPECT_TRUE(lengths.equal(torch::tensor({2, 0})));
  EXPECT_EQ(pad({}, torch::kLong).values.sizes(), torch::IntArrayRef({0, 1}));
}

TEST(Loader, DependsOnTheSeedAndTheEpochAloneAndStartsAtAnyStep) {
  const TrainingSet set = tones();
  const ModelConfig config = small_config();
  const auto lengths = [&](uint64_t seed, int64_t epoch, int64_t first) {
    const Recipe recipe{.batch_seconds = 1, .speed_perturbation = 0.1};
    Loader loader(set, fits_faster(set, config, recipe), config, recipe, seed, epoch, {});
    std::vector<int64_t> seen;
    for (int64_t step = first; step < loader.steps(); ++step) {
      const Padded waves = loader.take(step)[0].waves;
      EXPECT_LE(waves.values.numel(), 8000);
      if (step >= 2) seen.push_back(waves.lengths.sum().item<int64_t>());
    }
    return seen;
  };
  EXPECT_EQ(lengths(1, 1, 0), lengths(1, 1, 2));
  EXPECT_NE(lengths(1, 1, 0), lengths(1, 2, 0));
  EXPECT_NE(lengths(1, 1, 0), lengths(2, 1, 0));
}

TEST(Loader, ChangesTheSpeedOnlyWhereTheTextStillFitsAndNamesALostClip) {
  // 640 samples make three frames, and any fewer make two.
  const TrainingSet set{.clips = {record(torch::rand(640), "low low"), record(torch::rand(9900))},
                        .sizes = {{640, 8000}, {9900, 8000}}};
  const ModelConfig config = small_config();
  const auto load = [&](int64_t epoch) {
    const Recipe recipe{.speed_perturbation = 0.1};
    return Loader(set, fits_faster(set, config, recipe), config, recipe, 0, epoch, {})
        .take(0)[0]
        .waves.lengths;
  };
  std::set<int64_t> seen;
  for (int64_t epoch = 1; epoch <= 30; ++epoch) {
    for (const at::Tensor& length : load(epoch).unbind()) seen.insert(length.item<int64_t>());
  }
  EXPECT_THAT(seen, ::testing::ElementsAre(640, 712, 9001, 9900, 11001));
  std::filesystem::remove(set.clips[1].audio);
  EXPECT_THAT(error_of([&] { load(1); }), says(set.clips[1].origin.name(), "No such file"));
}

}  // namespace
}  // namespace tutti::asr::internal
