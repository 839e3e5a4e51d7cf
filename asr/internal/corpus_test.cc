#include "tutti/asr/internal/corpus.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/torch.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <random>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include "tutti/asr/internal/batches.h"
#include "tutti/asr/internal/manifest.h"
#include "tutti/train/files.h"

namespace tutti::asr::internal {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::ThrowsMessage;

const std::string kLine = R"({"audio_filepath": "a.au", "duration": 99, "text": "one two"})";

class Manifest : public ::testing::Test {
 protected:
  std::vector<Utterance> read(const std::string& bytes) const {
    train::write_file(path_, {bytes});
    return read_manifest(path_);
  }

  // 8-bit silence at 8,000 Hz, in the format with the simplest header.
  void write_audio(const std::string& name, int64_t seconds) const {
    const std::string header(".snd\0\0\0\x18\xFF\xFF\xFF\xFF\0\0\0\x02\0\0\x1F\x40\0\0\0\x01", 24);
    train::write_file(folder_ / name, {header, std::string(8000 * seconds, '\0')});
  }

  fs::path folder_ = ::testing::TempDir();
  fs::path path_ = folder_ / "clips.jsonl";
};

TEST_F(Manifest, LoadsTheSameHoweverItWasSaved) {
  std::string utf16 = "\xFF\xFE";
  for (const char c : kLine + "\r\n \r\n" + kLine) utf16 += {c, '\0'};
  const std::string bom = "\xEF\xBB\xBF";
  for (const std::string& bytes :
       {kLine + "\n\n" + kLine + "\n", bom + kLine + "\r\n\t\r\n" + bom + kLine + "\r\n\r\n",
        kLine + "\r\r " + kLine, utf16}) {
    const std::vector<Utterance> utterances = read(bytes);
    ASSERT_EQ(utterances.size(), 2);
    EXPECT_EQ(utterances[1].audio, folder_ / "a.au");
    EXPECT_EQ(utterances[1].text, "one two");
    EXPECT_EQ(utterances[1].line, 3);
  }
}

TEST_F(Manifest, NamesEveryBadLine) {
  const std::string bytes = kLine + "\n{\n[]\n" + R"({"text": "a"})" + "\n" +
                            R"({"audio_filepath": "a", "text": 7})" + "\n" +
                            R"({"audio_filepath": "a", "text": "", "offset": -1})" +
                            "\n7\n8\n9\n10\n11\n12\n13\n\n15";
  EXPECT_THAT([&] { read(bytes); },
              ThrowsMessage<std::runtime_error>(AllOf(
                  HasSubstr("clips.jsonl has 13 bad lines"), HasSubstr("line 2: not JSON"),
                  HasSubstr("line 3: not a JSON object"),
                  HasSubstr("line 4: \"audio_filepath\" is missing"),
                  HasSubstr("line 5: \"text\" is not a string"), HasSubstr("line 6: \"offset\""),
                  HasSubstr("and lines 12-13, 15"), Not(HasSubstr("line 1:")))));
}

TEST_F(Manifest, RefusesAnEmptyFileAndAnotherFormat) {
  EXPECT_THAT([&] { read("\n"); }, ThrowsMessage<std::runtime_error>(HasSubstr("lists no clips")));
  EXPECT_THAT([&] { read("[\n" + kLine + "\n]"); },
              ThrowsMessage<std::runtime_error>(HasSubstr("JSON array")));
  std::string table;
  for (int i = 0; i < 5000; ++i) table += "a.wav,one\n";
  EXPECT_THAT([&] { read(table); }, ThrowsMessage<std::runtime_error>(HasSubstr("JSON Lines")));
}

TEST_F(Manifest, DurationsOnlyEndSegments) {
  write_audio("a.au", 2);
  const std::vector<Utterance> utterances =
      read(R"({"audio_filepath": "a.au", "text": "", "duration": 0.1}
              {"audio_filepath": "a.au", "text": "", "duration": "0.25", "offset": 1}
              {"audio_filepath": "a.au", "text": "", "offset": 1.5})");
  EXPECT_EQ(suitable_sample_rate(utterances), 8000);
  EXPECT_THAT(lengths_of(load_clips(path_, utterances, 16000)),
              ::testing::ElementsAre(32000, 4000, 8000));
}

TEST_F(Manifest, BadAudioIsReportedByLineAndPath) {
  write_audio("a.au", 1);
  write_audio("long.au", kMaxClipSeconds + 5);
  const std::vector<Utterance> utterances = read(kLine + R"(
      {"audio_filepath": "absent.wav", "text": ""}
      {"audio_filepath": "clips.jsonl", "text": ""}
      {"audio_filepath": "long.au", "text": ""})");
  EXPECT_THAT(
      [&] { load_clips(path_, utterances, 8000); },
      ThrowsMessage<std::runtime_error>(
          AllOf(HasSubstr("3 bad lines"), HasSubstr("line 2: " + (folder_ / "absent.wav").string()),
                HasSubstr("line 3: " + path_.string()), HasSubstr("limit of 120 seconds"))));
}

TEST(HoldOut, MovesATwentieth) {
  std::vector<Clip> clips;
  for (int64_t line = 0; line < 65; ++line) clips.push_back({torch::zeros(1), "", line});
  const std::vector<Clip> held = hold_out(clips);
  std::set<int64_t> lines;
  for (const auto& part : {clips, held}) {
    for (const Clip& clip : part) lines.insert(clip.line);
  }
  EXPECT_EQ(held.size(), 3);
  EXPECT_EQ(clips.size(), 62);
  EXPECT_EQ(lines.size(), 65);
}

std::vector<int64_t> random_lengths(size_t count) {
  std::mt19937 random(count);
  std::vector<int64_t> lengths(count);
  for (int64_t& length : lengths) length = 10 + random() % 1000;
  return lengths;
}

TEST(Batches, HoldEachClipOnceWithinTheLimitsAndWithLittlePadding) {
  const std::vector<int64_t> lengths = random_lengths(501);
  const BatchLimits limits{.clips = 8, .padded_samples = 5000};
  for (const auto& batches :
       {sorted_batches(lengths, limits), bucketed_batches(lengths, limits, 0, 1)}) {
    std::vector<int> uses(lengths.size());
    double samples = 0;
    double padded = 0;
    for (const Batch& batch : batches) {
      int64_t longest = 0;
      for (const int64_t clip : batch) {
        ++uses.at(clip);
        samples += lengths[clip];
        longest = std::max(longest, lengths[clip]);
      }
      EXPECT_LE(batch.size(), 8);
      EXPECT_LE(longest * std::ssize(batch), 5000);
      padded += longest * std::ssize(batch);
    }
    EXPECT_THAT(uses, ::testing::Each(1));
    EXPECT_LT(padded / samples, 1.2);  // Unsorted batches would give about 1.75.
  }
  EXPECT_EQ(sorted_batches({9999, 9999}, limits).size(), 2);
}

TEST(Batches, DependOnTheSeedAndTheEpochAlone) {
  const auto draw = [](uint64_t seed, int64_t epoch) {
    return bucketed_batches(random_lengths(100), {.clips = 8}, seed, epoch);
  };
  EXPECT_EQ(draw(1, 1), draw(1, 1));
  EXPECT_NE(draw(1, 1), draw(1, 2));
  EXPECT_NE(draw(1, 1), draw(2, 1));
}

TEST(Batches, PadWithZerosAndMayBeEmpty) {
  const auto [padded, lengths] = pad({torch::ones(2), torch::ones(0)}, torch::kFloat);
  EXPECT_TRUE(padded.equal(torch::tensor({{1.F, 1.F}, {0.F, 0.F}})));
  EXPECT_TRUE(lengths.equal(torch::tensor({2, 0})));
  EXPECT_EQ(pad({}, torch::kLong).first.sizes(), torch::IntArrayRef({0, 1}));
}

}  // namespace
}  // namespace tutti::asr::internal
