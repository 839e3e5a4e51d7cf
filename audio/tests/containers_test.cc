// Reads videos and other containers, which the pinned ffmpeg makes and decodes.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/types.h>

#include <cstdlib>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "tutti/audio/read.h"
#include "tutti/audio/tests/test_files.h"
#include "tutti/audio/tests/test_util.h"

namespace tutti::audio {
namespace {

namespace fs = std::filesystem;
using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pointwise;

constexpr int64_t kRate = 8000;
const std::string kPictures = " -f lavfi -i color=size=16x16:rate=5:duration=20 ";

std::string sine(int hertz, double seconds, int rate = 48000) {
  return c10::str(" -f lavfi -i sine=", hertz, ":duration=", seconds, ":sample_rate=", rate, " ");
}

int64_t pitch(const torch::Tensor& samples) {
  return at::fft_rfft(samples.slice(0, 0, kRate), kRate).abs().argmax().item<int64_t>();
}

// The times at which a sound starts or ends.
std::vector<double> edges(const fs::path& path, ReadOptions options = {}) {
  constexpr int64_t kStep = kRate / 100;
  options.sample_rate = kRate;
  const auto peaks = read(path, options).samples.abs().unfold(0, kStep, kStep).amax(1);
  std::vector<double> times;
  for (int64_t i = 0; i <= peaks.size(0); ++i) {
    const bool loud = i < peaks.size(0) && peaks[i].item<float>() > 0.03;
    if (loud != (times.size() % 2 == 1)) times.push_back(i / 100.0);
  }
  return times;
}

// Codecs delay the sound by up to some hundredths of a second.
auto are_near(const std::vector<double>& times) { return Pointwise(DoubleNear(0.07), times); }

class Containers : public WithFolder {
 protected:
  void SetUp() override {
    WithFolder::SetUp();
    fs::create_symlink(fs::canonical(::testing::SrcDir() + "tutti_ffmpeg/ffmpeg"),
                       folder_ / "ffmpeg");
  }

  fs::path make(const std::string& name, const std::string& arguments) {
    const std::string command =
        c10::str("ffmpeg -nostdin -v error -y ", arguments, " '", (folder_ / name).string(), "'");
    // NOLINTNEXTLINE(bugprone-command-processor): the words are the test's own.
    EXPECT_EQ(std::system(command.c_str()), 0) << command;
    return folder_ / name;
  }
};

TEST_F(Containers, AudioThatStartsLateOrHasGapsKeepsTheVideosClock) {
  const std::string late = kPictures + "-itsoffset 12" + sine(440, 1);
  const std::string gap = " -af 'asetpts=PTS+gte(T\\,1)*3/TB' ";
  for (const auto& [name, codecs] :
       {std::pair{"a.mkv", "-c:v mpeg4 -c:a aac"},
        {"a.webm", "-c:v libvpx -c:a libopus"},
        {"a.mp4", "-c:v mpeg4 -c:a aac"},
        {"a.flv", "-c:a aac"},
        {"a.ts", "-c:a mp2"},
        {"a.ogv", "-c:v libvpx -c:a libopus -f ogg -page_duration 20000"},
        {"a.m2ts", "-c:a ac3 -pes_payload_size 0"},
        {"starts_at_100.mkv", "-c:v mpeg4 -c:a flac -output_ts_offset 100"}}) {
    SCOPED_TRACE(name);
    EXPECT_THAT(edges(make(name, late + codecs)), are_near({12, 13}));
    EXPECT_THAT(edges(folder_ / name, {.offset_seconds = 10}), are_near({2, 3}));
    const std::string options = std::string(codecs) + " -pes_payload_size 0";
    EXPECT_THAT(edges(make(name, kPictures + sine(440, 2) + gap + options)),
                are_near({0, 1, 4, 5}));
  }
}

TEST_F(Containers, AChangeOfChannelsOrANewClockNeitherAddsNorLosesTime) {
  const std::string first =
      contents(make("first.ts", kPictures + "-itsoffset 2" + sine(440, 1) + "-t 3 -c:a aac"));
  for (const char* options : {"-ac 2", "", "-output_ts_offset 5000"}) {
    std::string second = contents(make(
        "second.ts",
        kPictures + sine(440, 1) + "-t 1 -c:a aac -mpegts_flags initial_discontinuity " + options));
    const auto samples = read(write("joined.ts", first + second), {kRate}).samples;
    EXPECT_NEAR(samples.size(0), 4 * kRate, 0.1 * kRate) << options;
  }
}

TEST_F(Containers, AStepInAnMpegStreamIsAGapIfThePictureGoesOn) {
  const auto with_gap = [&](const std::string& name, int seconds, const std::string& options = "") {
    return make(name,
                c10::str("-f lavfi -i testsrc=size=32x32:rate=", seconds > 99 ? 1 : 25,
                         ":duration=", seconds + 2, sine(440, 2), "-af 'asetpts=PTS+gte(T\\,1)*",
                         seconds, "/TB' -c:v mpeg4 -c:a mp2 -pes_payload_size 0 ", options));
  };
  for (const char* name : {"a.ts", "a.m2ts", "a.mpg", "a.vob"}) {
    // A program stream stamps only the first frame of each packet.
    EXPECT_THAT(edges(with_gap(name, 15, "-packetsize 512")), are_near({0, 1, 16, 17})) << name;
  }
  EXPECT_THAT([&] { read(with_gap("long.ts", 700)); }, Complains("a gap of 700 s"));
  const auto wraps = make(
      "wraps.ts", kPictures + "-itsoffset 5" + sine(440, 1) + "-c:a mp2 -output_ts_offset 95440");
  EXPECT_THAT(edges(wraps), are_near({5, 6}));
}

TEST_F(Containers, TimeStampsThatFallBehindCostNoSamples) {
  const auto wave = torch::randint(-32768, 32768, {20 * kRate}) / 32768.0;
  const std::string input = " -i '" + encode("a.wav", wave, kRate).string() + "' ";
  for (const char* stamps : {"PTS*0.98", "PTS-gte(T\\,5)*0.2/TB", "PTS-mod(N\\,2)*0.03/TB"}) {
    for (const std::string& video : {std::string(), kPictures + "-c:v mpeg4"}) {
      const auto path = make("a.mkv", c10::str(input, video, " -c:a pcm_s16le -af ",
                                               "'asetnsamples=2000:p=0,asetpts=", stamps, "'"));
      EXPECT_TRUE(read(path).samples.equal(wave)) << stamps << video;
    }
  }
}

TEST_F(Containers, JoinedTransportStreamsMayDifferInTracksAndInFraming) {
  const auto stream = [&](const std::string& options) {
    return contents(make("a.ts", sine(440, 2) + options));
  };
  const std::string first = stream("");
  for (const std::string& options :
       std::vector<std::string>{"-mpegts_start_pid 512", "-c:a aac", "-mpegts_m2ts_mode 1",
                                kPictures + "-t 2", "-mpegts_pmt_start_pid 99 -c:a ac3"}) {
    const auto joined = write("joined", c10::str(first, stream(options), first));
    EXPECT_NEAR(read(joined, {kRate}).samples.size(0), 6 * kRate, 0.15 * kRate) << options;
  }
}

// ffmpeg cannot write these, so each is only a header.
TEST_F(Containers, ALaterPartThatCannotBeDecodedIsAnError) {
  const std::string wav = contents(make("a.wav", sine(440, 1)));
  for (const char* header : {"MAC \x96\x0f", "tBaK\x01\x0d", "MPCKSH"}) {
    const auto joined = write("joined", wav + header + std::string(99, '\0'));
    EXPECT_THAT([&] { read(joined); }, Complains("part 2 of 2")) << header;
  }
}

TEST_F(Containers, AudioAloneIsWhatWasEncoded) {
  const auto wave = torch::randint(-32768, 32768, {30000}) / 32768.0;
  const fs::path wav = encode("a.wav", wave, 44100);
  for (const auto& [name, codec] :
       {std::pair{"a.m4a", "alac"}, {"a.mka", "flac"}, {"a.oga", "flac"}}) {
    const auto path = make(name, c10::str("-i '", wav.string(), "' -c:a ", codec));
    EXPECT_TRUE(read(path).samples.equal(wave)) << name;
  }
}

TEST_F(Containers, HoursOfSilenceAreAnErrorAndSoIsNoAudio) {
  const auto gap = make("gap.mka", sine(440, 2) + "-af 'asetpts=PTS+gte(T\\,1)*9000/TB' -c:a flac");
  EXPECT_THAT([&] { read(gap); }, Complains("gap.mka: has a gap of 9000 s in its audio at 1 s"));
  const auto joined = write("joined", contents(make("a.wav", sine(440, 3))) + contents(gap));
  EXPECT_THAT([&] { read(joined); }, Complains("part 2 of 2 has a gap"));
  const auto late = make("late.mkv", kPictures + "-itsoffset 9000" + sine(440, 1) + "-c:v mpeg4");
  EXPECT_THAT([&] { read(late); }, Complains("no audio for over an hour"));
  EXPECT_THAT([&] { read(make("mute.mkv", kPictures + "-c:v mpeg4")); },
              Complains("mute.mkv: has no audio track"));
}

TEST_F(Containers, TheDefaultTrackIsReadAndNamedUnlessAnotherIsChosen) {
  const std::string inputs = kPictures + sine(300, 1) + sine(500, 1) + sine(700, 1) +
                             "-map 0 -map 1 -map 2 -map 3 -c:v mpeg4 -c:a aac -ac:a:0 2 "
                             "-metadata:s:a:0 language=eng -metadata:s:a:1 language=deu ";
  for (const char* name : {"a.mkv", "a.mp4"}) {
    for (const int64_t marked : {1, 2}) {
      SCOPED_TRACE(c10::str(name, marked));
      const auto path =
          make(name, c10::str(inputs, "-disposition:a:0 0 -disposition:a:", marked, " default"));
      const Warnings warnings;
      for (const int64_t track : {0, 1, 2}) {
        EXPECT_EQ(pitch(read(path, {.sample_rate = kRate, .track = track}).samples),
                  300 + 200 * track);
      }
      EXPECT_THAT(warnings.messages, IsEmpty());
      EXPECT_EQ(pitch(read(path, {kRate}).samples), 300 + 200 * marked);
      EXPECT_THAT(
          warnings.messages,
          ElementsAre(HasSubstr(
              marked == 1 ? "has 3 audio tracks: 0 (eng), 1 (deu, default), 2; track 1 was read"
                          : "0 (eng), 1 (deu), 2 (default); track 2 was read")));
      EXPECT_THAT([&] { read(path, {.track = 3}); }, Complains("has no audio track 3: it has 3"));
    }
  }
  const auto ogg = make("a.ogg", sine(300, 1) + sine(500, 1) + "-map 0 -map 1 -c:a libopus");
  EXPECT_EQ(pitch(read(ogg, {.sample_rate = kRate, .track = 1}).samples), 500);
  for (const char* name : {"one.wav", "one.mp3", "one.m4a"}) {
    const auto path = make(name, sine(300, 1));
    const Warnings warnings;
    EXPECT_TRUE(read(path, {.track = 0}).samples.equal(read(path).samples));
    EXPECT_THAT(warnings.messages, IsEmpty());
    EXPECT_THAT([&] { read(path, {.track = 1}); }, Complains("has no audio track 1: it has 1"));
  }
}

TEST_F(Containers, EveryFormatMayComeBeforeAndAfterAnother) {
  // Two seconds, since a container whose size is unknown takes a long run of frames as a join.
  const auto file_of = [&](const std::string& name, const std::string& options = "") {
    return contents(make(name, sine(440, 2) + options));
  };
  const std::string wav = file_of("a.wav"), mp3 = file_of("a.mp3", "-id3v2_version 0");
  const auto samples_of = [&](const std::string& bytes) {
    return read(write("joined", bytes), {48000}).samples;
  };
  const auto first = samples_of(mp3), last = samples_of(wav);
  for (const auto& [name, options] : {std::pair{"a.m4a", ""},
                                      {"a.mov", "-c:a mp3"},
                                      {"fragments.m4a", "-movflags empty_moov"},
                                      {"a.mka", "-c:a flac"},
                                      {"live.webm", "-live 1"},
                                      {"a.oga", "-c:a flac"},
                                      {"a.avi", ""},
                                      {"a.flv", "-c:a aac"},
                                      {"a.wma", ""},
                                      {"a.wv", ""},
                                      {"a.aac", ""},
                                      {"a.ac3", ""},
                                      {"a.eac3", ""},
                                      {"a.ts", ""},
                                      {"a.m2ts", "-c:a ac3"},
                                      {"a.tta", ""},
                                      {"a.dts", "-strict experimental"},
                                      {"a.rm", ""},
                                      {"a.vob", ""},
                                      {"a.w64", ""}}) {
    SCOPED_TRACE(name);
    const std::string file = file_of(name, options);
    const auto alone = samples_of(file);
    ASSERT_NEAR(alone.size(0), 96000, 4800);
    EXPECT_NO_THROW(EXPECT_EQ(error_to_peak(samples_of(mp3 + file + wav + file + mp3),
                                            torch::cat({first, alone, last, alone, first})),
                              0));
    EXPECT_NO_THROW(EXPECT_NEAR(samples_of(file + file).size(0), 2 * alone.size(0), 2400));
  }
}

}  // namespace
}  // namespace tutti::audio
