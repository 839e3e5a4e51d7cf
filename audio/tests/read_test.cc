#include "tutti/audio/read.h"

#include <c10/util/Exception.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sndfile.h>
#include <sys/stat.h>
#include <torch/types.h>

#include <cmath>
#include <filesystem>
#include <future>
#include <random>
#include <span>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "tutti/audio/tests/test_files.h"
#include "tutti/audio/tests/test_util.h"

namespace tutti::audio {
namespace {

using ::testing::AllOf;

constexpr int kLossless[] = {SF_FORMAT_WAV,  SF_FORMAT_WAV | SF_ENDIAN_BIG,
                             SF_FORMAT_RF64, SF_FORMAT_AIFF,
                             SF_FORMAT_AU,   SF_FORMAT_NIST,
                             SF_FORMAT_FLAC};
constexpr int kLossy[] = {SF_FORMAT_OGG | SF_FORMAT_VORBIS, SF_FORMAT_OGG | SF_FORMAT_OPUS,
                          SF_FORMAT_MPEG | SF_FORMAT_MPEG_LAYER_III};

constexpr int kVorbis = kLossy[0], kOpus = kLossy[1], kMp3 = kLossy[2];

Audio decode_string(const std::string& bytes, const ReadOptions& options = {}) {
  return decode(std::as_bytes(std::span(bytes)), options);
}

std::string noise_bytes(int64_t count) {
  const auto bytes = torch::randint(256, {count}, torch::kByte);
  return {static_cast<const char*>(bytes.data_ptr()), bytes.nbytes()};
}

// Takes off the first frame, which states the length.
std::string without_xing(const std::string& mp3) {
  return mp3.substr(mp3.find(mp3.substr(0, 2), mp3.find("Xing") + 200));
}

std::string little_endian(uint32_t value) { return {reinterpret_cast<const char*>(&value), 4}; }

class Read : public WithFolder {
 protected:
  std::string plain_wav() {
    return contents(encode("plain", tone(440, 8000, 1000), 8000, SF_FORMAT_WAV | SF_FORMAT_PCM_16));
  }

  // One second of a tone.
  std::string second_of(double hertz, int rate, int channels, int format) {
    return contents(
        encode("second", tone(hertz, rate, rate).unsqueeze(1).repeat({1, channels}), rate, format));
  }

  void fake_ffmpeg(const std::string& script) {
    std::filesystem::permissions(write("ffmpeg", "#!/bin/sh\nPATH=/usr/bin:/bin\n" + script),
                                 std::filesystem::perms::owner_all);
  }

  const std::string m4a_ = std::string("\0\0\0\x18", 4) + "ftypM4A and so on";
};

TEST_F(Read, RecognisesFormatsByContentAndCutsRanges) {
  const auto wave = tone(440, 16000, 32000);
  const auto check = [&](int format, double tolerance) {
    SCOPED_TRACE(format);
    const auto path = encode("misnamed.txt", wave, 16000, format);
    const auto whole = read(path);
    EXPECT_EQ(whole.sample_rate, 16000);
    EXPECT_LE(error_to_peak(whole.samples.slice(0, 2000, 30000), wave.slice(0, 2000, 30000)),
              tolerance);
    const auto range = read(path, {.offset_seconds = 1.01, .duration_seconds = 0.5});
    EXPECT_LE(error_to_peak(range.samples, whole.samples.slice(0, 16160, 24160)), 1e-6);
    const auto tail = read(path, {.offset_seconds = 1.5, .duration_seconds = 9});
    EXPECT_LE(error_to_peak(tail.samples, whole.samples.slice(0, 24000)), 1e-6);
    EXPECT_THAT([&] { read(path, {.offset_seconds = 3}); }, Complains("before the offset of 3 s"));
  };
  for (const int format : kLossless) check(format | SF_FORMAT_PCM_16, 1e-4);
  for (const int format : kLossy) check(format, 0.1);
}

TEST_F(Read, MixesDownAndResamples) {
  // The 9 kHz tone lies above the new Nyquist frequency.
  const auto channels = torch::stack({tone(440, 44100, 44100), tone(9000, 44100, 44100)}, 1);
  const auto audio = read(encode("stereo.wav", channels, 44100), {.sample_rate = 16000});
  EXPECT_EQ(audio.sample_rate, 16000);
  ASSERT_EQ(audio.samples.size(0), 16000);
  EXPECT_LE(error_to_peak(audio.samples.slice(0, 500, -500),
                          tone(440, 16000, 16000).slice(0, 500, -500) / 2),
            1e-4);
}

TEST_F(Read, TakesBuffersStreamsAndPipes) {
  const auto path = encode("a", tone(440, 8000, 90000), 8000, SF_FORMAT_FLAC | SF_FORMAT_PCM_24);
  const auto expected = read(path).samples;
  EXPECT_TRUE(decode_string(contents(path)).samples.equal(expected));
  std::istringstream stream(contents(path));
  EXPECT_TRUE(read(stream).samples.equal(expected));
  ASSERT_EQ(mkfifo((folder_ / "pipe").c_str(), 0600), 0);
  const auto writer = std::async(std::launch::async, [&] { write("pipe", contents(path)); });
  EXPECT_TRUE(read(folder_ / "pipe").samples.equal(expected));
  writer.wait();
}

TEST_F(Read, TakesWavWithExtraChunksOrAnUnknownSize) {
  const auto plain = plain_wav();
  const auto expected = decode_string(plain).samples;
  const auto odd_chunk = "note" + little_endian(3) + std::string("abc\0", 4);
  auto extra = plain + odd_chunk;
  extra.insert(36, odd_chunk).replace(4, 4, little_endian(extra.size() - 8));
  EXPECT_TRUE(decode_string(extra).samples.equal(expected));
  for (const uint32_t size : {0U, 0xffffffffU, 0x7fffffffU, 0x7ffff000U, 0x80000000U}) {
    auto streamed = plain;
    streamed.replace(4, 4, little_endian(size)).replace(40, 4, little_endian(size));
    EXPECT_TRUE(decode_string(streamed).samples.equal(expected)) << size;
  }
  const auto no_audio = plain.substr(0, 40) + little_endian(0) + odd_chunk;
  EXPECT_EQ(decode_string(no_audio).samples.size(0), 0);
}

TEST_F(Read, ReportsTruncatedFiles) {
  for (const int format : kLossless) {
    const auto whole =
        contents(encode("a", tone(440, 8000, 40000), 8000, format | SF_FORMAT_PCM_16));
    const auto path = write("cut", whole.substr(0, whole.size() / 2));
    EXPECT_THAT([&] { read(path); }, Complains(path.string() + ": is truncated")) << format;
  }
}

TEST_F(Read, DecodesAllOfAnMp3WhoseLengthIsMissingOrTooShort) {
  // The bit rate falls after the noise, so the first frame's understates the length.
  torch::manual_seed(0);
  const auto wave = torch::cat({torch::rand({8000}) - 0.5, tone(440, 16000, 80000)});
  const auto mp3 = contents(encode("a", wave, 16000, SF_FORMAT_MPEG | SF_FORMAT_MPEG_LAYER_III));
  const auto untagged = without_xing(mp3);
  // Without the tag, the encoder's delay and padding stay in.
  EXPECT_NEAR(decode_string(untagged).samples.size(0), 88000 + 1000, 1000);
  EXPECT_EQ(decode_string(mp3 + mp3).samples.size(0), 2 * 88000);
  auto second_frame_lost = untagged;
  second_frame_lost[untagged.find(untagged.substr(0, 2), 2)] = 0;
  EXPECT_GT(decode_string(second_frame_lost).samples.size(0), 87000);
  EXPECT_GT(decode_string(untagged.substr(0, untagged.size() - 9)).samples.size(0), 87000);
  EXPECT_THAT([&] { decode_string(mp3.substr(0, mp3.size() / 2)); }, Complains("is truncated"));
}

TEST_F(Read, JoinedFilesGiveEveryPartWhateverItsRateAndChannels) {
  const int flac = SF_FORMAT_FLAC | SF_FORMAT_PCM_16, wav = SF_FORMAT_WAV | SF_FORMAT_PCM_16,
            aiff = SF_FORMAT_AIFF | SF_FORMAT_PCM_16, au = SF_FORMAT_AU | SF_FORMAT_PCM_16,
            caf = SF_FORMAT_CAF | SF_FORMAT_PCM_16, rf64 = SF_FORMAT_RF64 | SF_FORMAT_PCM_16,
            sphere = SF_FORMAT_NIST | SF_FORMAT_PCM_16;
  for (const auto& [format, other] : {std::pair{kVorbis, kVorbis},
                                      {kOpus, kOpus},
                                      {kVorbis, kOpus},
                                      {kMp3, kMp3},
                                      {flac, flac},
                                      {wav, wav},
                                      {aiff, aiff},
                                      {au, caf},
                                      {rf64, sphere}}) {
    SCOPED_TRACE(format);
    // The first part comes twice, so two links have one serial number. The 6 kHz tone would not
    // survive a detour through its rate.
    const std::string first = second_of(300, 8000, 1, format);
    const std::string joined =
        first + first + second_of(6000, 48000, 2, other) + second_of(700, 48000, 1, format);
    const auto whole = decode_string(joined, {.sample_rate = 16000}).samples;
    ASSERT_EQ(whole.size(0), 4 * 16000);
    const auto expected = torch::stack({tone(300, 16000, 16000), tone(300, 16000, 16000),
                                        tone(6000, 16000, 16000), tone(700, 16000, 16000)});
    // Opus shifts a high tone's phase, so the strongest frequency has to do.
    EXPECT_TRUE(at::fft_rfft(whole.view({4, -1}))
                    .abs()
                    .argmax(1)
                    .equal(torch::tensor({300, 300, 6000, 700})));
    EXPECT_LE(error_to_peak(whole.view({4, -1}).std(1), expected.std(1)), 0.1);
    const auto own_rate = decode_string(joined);
    EXPECT_EQ(own_rate.sample_rate, 8000);
    EXPECT_EQ(own_rate.samples.size(0), 4 * 8000);
    for (const int64_t start : {8000, 16000, 24000, 40000}) {
      const auto range = decode_string(joined, {16000, start / 16000.0, 1.25}).samples;
      ASSERT_EQ(range.size(0), 20000);
      EXPECT_LE(
          error_to_peak(range.slice(0, 500, -500), whole.slice(0, start + 500, start + 19500)),
          1e-3)
          << start;
    }
    EXPECT_THAT([&] { decode_string(joined, {.offset_seconds = 5}); }, Complains("ends at 4 s"));
  }
}

TEST_F(Read, AnyTwoFormatsMayBeJoined) {
  std::vector<std::string> files;
  for (const int format : kLossless)
    files.push_back(second_of(300, 16000, 1, format | SF_FORMAT_PCM_16));
  for (const int format : kLossy) files.push_back(second_of(500, 16000, 2, format));
  files.push_back(second_of(700, 16000, 1, SF_FORMAT_CAF | SF_FORMAT_PCM_16));
  std::vector<torch::Tensor> alone;
  for (const std::string& file : files) alone.push_back(decode_string(file).samples);
  const std::string tags =
      "TAG" + std::string(125, ' ') + std::string("ID3\3\0\0\0\0\0\x40", 10) + std::string(64, 0);
  for (size_t i = 0; i < files.size(); ++i) {
    for (size_t j = 0; j < files.size(); ++j) {
      SCOPED_TRACE(c10::str("formats ", i, " and ", j));
      const auto joined = decode_string(files[i] + files[j] + files[i]).samples;
      EXPECT_TRUE(joined.equal(torch::cat({alone[i], alone[j], alone[i]})));
      EXPECT_TRUE(
          decode_string(files[i] + tags + files[j]).samples.slice(0, -16000).equal(alone[j]));
    }
  }
}

TEST_F(Read, APartOfUnknownSizeEndsAtTheNextAndOneThatWasCutShortIsAnError) {
  const std::string wav = second_of(300, 16000, 1, SF_FORMAT_WAV | SF_FORMAT_PCM_16);
  const std::string piped =
      std::string(wav).replace(4, 4, little_endian(~0U)).replace(40, 4, little_endian(~0U));
  for (const std::string& next : {wav, second_of(500, 16000, 1, kVorbis),
                                  second_of(500, 16000, 1, SF_FORMAT_FLAC | SF_FORMAT_PCM_16)}) {
    EXPECT_EQ(decode_string(piped + next).samples.size(0), 32000);
    EXPECT_THAT([&] { decode_string(wav.substr(0, 31000) + next); },
                Complains("part 1 of 2 is truncated"));
  }
}

TEST_F(Read, SamplesThatLookLikeAnotherFormatAreNoJoin) {
  const std::string mp3 = second_of(500, 16000, 1, kMp3),
                    wav = second_of(300, 16000, 1, SF_FORMAT_WAV | SF_FORMAT_PCM_16);
  const std::string odd = std::string(wav).replace(100, mp3.size(), mp3);
  EXPECT_EQ(decode_string(odd + std::string(500, 0)).samples.size(0), 16000);
}

TEST_F(Read, ATagOrPaddingMayLieBetweenJoinedFiles) {
  for (const int format : {SF_FORMAT_WAV, SF_FORMAT_AIFF}) {
    const std::string part = second_of(300, 8000, 1, format | SF_FORMAT_PCM_16);
    for (const std::string& between : {"TAG" + std::string(125, ' '), std::string(70000, 0)}) {
      EXPECT_EQ(decode_string(std::string(part).append(between).append(part)).samples.size(0),
                16000);
    }
  }
}

TEST_F(Read, ALongFileIsSearchedForJoinsAgainOnceItChanges) {
  const auto flac =
      contents(encode("a", torch::rand({400000}) - 0.5, 8000, SF_FORMAT_FLAC | SF_FORMAT_PCM_24));
  for (const std::string& bytes : {flac + flac, flac + flac, flac + flac + flac}) {
    const auto path = write("long", bytes);
    for (int time = 0; time < 2; ++time) {
      EXPECT_EQ(read(path).samples.size(0), 400000 * (bytes.size() / flac.size()));
    }
  }
}

TEST_F(Read, TagsAndPaddingAreNeitherAudioNorDamage) {
  torch::manual_seed(0);
  const std::string id3v1 = "TAG" + std::string(125, ' '), zeros(70000, '\0');
  const std::string id3v2 = std::string("ID3\3\0\0\0\4\0\0", 10) + noise_bytes(1 << 16);
  const std::string ape_with_picture = noise_bytes(100000) + "APETAGEX" + std::string(24, '\0');
  const std::string mp3 = second_of(440, 16000, 1, kMp3), untagged = without_xing(mp3);
  for (const std::string& file :
       {mp3, untagged, second_of(440, 16000, 1, kVorbis), second_of(440, 16000, 1, kOpus),
        second_of(440, 16000, 1, SF_FORMAT_FLAC | SF_FORMAT_PCM_16), plain_wav()}) {
    const auto expected = decode_string(file).samples;
    int trial = 0;
    for (const std::string& tail :
         {zeros, zeros.substr(0, 1500), std::string(5000, '\xff'), id3v1, id3v1 + zeros,
          zeros + id3v1, id3v2, ape_with_picture + id3v1}) {
      SCOPED_TRACE(c10::str(file.substr(0, 4), " with tail ", trial++));
      EXPECT_NO_THROW(EXPECT_TRUE(decode_string(file + tail).samples.equal(expected)));
    }
  }
  for (const std::string& part : {mp3, untagged}) {
    const int64_t size = decode_string(part).samples.size(0);
    for (const std::string& between : {id3v1, id3v2, id3v1 + id3v2, zeros}) {
      EXPECT_EQ(decode_string(id3v2 + part + between + part).samples.size(0), 2 * size)
          << between.size();
    }
  }
  const std::string stereo = without_xing(second_of(440, 16000, 2, kMp3));
  EXPECT_EQ(decode_string(untagged + stereo).samples.size(0),
            decode_string(untagged).samples.size(0) + decode_string(stereo).samples.size(0));
}

TEST_F(Read, DamageIsNotTakenForAJoinOrForPadding) {
  torch::manual_seed(0);
  const auto wave = torch::rand({160000}) - 0.5;
  const auto refused = [&](const std::string& bytes) {
    const auto path = write("bad", bytes);
    EXPECT_THAT([&] { read(path); }, AllOf(Complains(path.string() + ": "), Complains("damaged")));
  };
  const std::string mp3 = contents(encode("a", wave, 16000, kMp3));
  for (const std::string& file :
       {mp3, without_xing(mp3), contents(encode("a", wave, 16000, kVorbis)),
        contents(encode("a", wave, 16000, kOpus))}) {
    SCOPED_TRACE(file.size());
    for (const std::string& hole : {noise_bytes(5000), std::string(5000, '\0')}) {
      refused(std::string(file).replace(file.size() / 2, hole.size(), hole));
    }
  }
  refused(without_xing(mp3).substr(0, 9000) + noise_bytes(9000));
  refused(mp3.substr(0, 9000) + std::string(mp3.size(), '\0'));
  refused(second_of(440, 44100, 2, kMp3) + mp3.substr(0, 9000));
  EXPECT_THAT([&] { decode_string(plain_wav() + plain_wav().substr(0, 999)); },
              Complains("part 2 of 2 is truncated"));
}

TEST_F(Read, TakesTheChannelThatIsAskedFor) {
  const auto channels =
      torch::stack({tone(300, 8000, 20000), tone(500, 8000, 20000), -tone(500, 8000, 20000)}, 1);
  const auto path = encode("three.wav", channels, 8000);
  const Warnings warnings;
  for (const int64_t channel : {0, 1, 2}) {
    EXPECT_TRUE(read(path, {.offset_seconds = 1, .channel = channel})
                    .samples.equal(channels.select(1, channel).slice(0, 8000)));
  }
  EXPECT_THAT(warnings.messages, ::testing::IsEmpty());
  EXPECT_THAT([&] { read(path, {.channel = 3}); },
              Complains("three.wav: has no channel 3: it has 3"));
  EXPECT_THAT([&] { read(path, {.channel = -1}); }, Complains("channel is -1"));
}

TEST_F(Read, PutsChannelsInPhaseOnlyWhereTheyWouldCancel) {
  const auto a = tone(300, 8000, 24000), b = tone(710, 8000, 24000), silence = 0 * a;
  const auto check = [&](const std::vector<torch::Tensor>& channels, const torch::Tensor& expected,
                         const std::string& warning) {
    const Warnings warnings;
    const auto mono = read(encode("a.wav", torch::stack(channels, 1), 8000)).samples;
    // Each change of polarity takes 5 ms.
    const auto settled = [](const torch::Tensor& wave) { return wave.view({3, -1}).slice(1, 40); };
    EXPECT_LE(error_to_peak(settled(mono), settled(expected)), 1e-6);
    ASSERT_EQ(warnings.messages.size(), warning.empty() ? 0 : 1);
    if (!warning.empty()) EXPECT_THAT(warnings.messages[0], ::testing::HasSubstr(warning));
  };
  const std::string from_start = "a.wav: has channels in opposite phase, first at 0 s";
  check({a, -a}, a, from_start);
  check({a, -0.6 * a}, 0.8 * a, from_start);
  check({a + 0.3, 0.3 - a}, a, from_start);
  check({a, a, -a, -a}, a, from_start);
  check({a, -a / 3, -a / 3, -a / 3}, a / 2, from_start);
  check({b, a, -a}, (b + 2 * a) / 3, from_start);
  auto middle_inverted = a.clone();
  middle_inverted.slice(0, 8000, 16000).neg_();
  check({a, middle_inverted}, a, "first at 1 s");
  check({a, a}, a, "");
  check({a, b}, (a + b) / 2, "");
  check({a, silence}, a / 2, "");
  check({a, b - 0.3 * a}, (0.7 * a + b) / 2, "");
  check({silence + 0.1, silence - 0.1}, silence, "");
}

TEST_F(Read, BelievesNoSizeOrRateInAHeader) {
  auto flac = contents(encode("a", tone(440, 8000, 1000), 8000, SF_FORMAT_FLAC | SF_FORMAT_PCM_16));
  flac[21] |= 0x0f;  // The top bits of the sample count: 250 GB of floats.
  EXPECT_THAT([&] { decode_string(flac); }, Complains("but only 1000 decode"));
  const auto slow = write("slow", plain_wav().replace(24, 4, little_endian(1)));
  EXPECT_THAT([&] { read(slow, {.sample_rate = 16000}); }, Complains("from 1 Hz to 16000 Hz"));
}

TEST_F(Read, GivesFiniteSamplesOrAnErrorForDamagedHeaders) {
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): tests repeat.
  for (const int format : kLossless) {
    const auto good = contents(encode("a", tone(440, 8000, 300), 8000, format | SF_FORMAT_PCM_16));
    for (int trial = 0; trial < 200; ++trial) {
      auto bad = good.substr(0, trial % 4 == 0 ? random() % 100 + 1 : good.size());
      bad[random() % std::min<size_t>(bad.size(), 100)] = static_cast<char>(random());
      try {
        EXPECT_TRUE(decode_string(bad).samples.isfinite().all().item<bool>());
      } catch (const std::runtime_error& error) {
        EXPECT_THAT(error.what(), ::testing::StartsWith("audio buffer: "));
      }
    }
  }
}

TEST_F(Read, NamesThePathAndTheFault) {
  const auto refused = [](const std::filesystem::path& path, const std::string& text,
                          const ReadOptions& options = {}) {
    EXPECT_THAT([&] { read(path, options); },
                AllOf(Complains(path.string() + ": "), Complains(text)));
  };
  refused(folder_ / "absent.wav", "No such file");
  refused(folder_, "is a folder");
  refused(write("empty.wav", ""), "is empty");
  refused(write("page.wav", "<html>Not found</html>"), "is not audio in a known format");
  refused(write("memo", m4a_), "is MP4/M4A");
  refused(write("call", "\x1a\x45\xdf\xa3 and so on"), "is WebM");
  refused(folder_ / "memo", "install ffmpeg");
  refused(encode("nan.wav", torch::tensor({0.F, 0.F, NAN}), 8000), "sample 2 is NaN");
  refused(folder_ / "nan.wav", "offset_seconds is -1", {.offset_seconds = -1});
  refused(folder_ / "nan.wav", "duration_seconds is nan", {.duration_seconds = NAN});
}

TEST_F(Read, HandsOtherFormatsToFfmpegWithoutTheirName) {
  const auto wave = tone(440, 8000, 80000);
  auto au = contents(encode("a", wave, 8000, SF_FORMAT_AU | SF_FORMAT_FLOAT));
  au.replace(8, 4, little_endian(0xffffffff));
  // This "format" is an AU file behind another header.
  fake_ffmpeg(c10::str("echo \"$@\" >\"$0.arguments\"\nexec tail -c +", m4a_.size() + 1, "\n"));
  const auto path = write("-my memo; $1.m4a", m4a_ + au);
  EXPECT_TRUE(read(path).samples.equal(wave));
  EXPECT_THAT(contents(folder_ / "ffmpeg.arguments"),
              AllOf(::testing::HasSubstr("-i "), ::testing::Not(::testing::HasSubstr("memo"))));
  EXPECT_TRUE(decode_string(m4a_ + au).samples.equal(wave));
  const auto range = read(path, {.offset_seconds = 1, .duration_seconds = 1});
  EXPECT_TRUE(range.samples.equal(wave.slice(0, 8000, 16000)));

  fake_ffmpeg("echo '[mov @ 0x1] [error] moov atom not found' >&2\nexit 1\n");
  EXPECT_THAT([&] { read(path); }, Complains("ffmpeg failed: moov atom not found"));
  fake_ffmpeg(
      c10::str("tail -c +", m4a_.size() + 1, "\necho '[fatal] partial file' >&2\nexit 1\n"));
  EXPECT_THAT([&] { read(path); }, Complains("damaged; ffmpeg failed: partial file"));
}

TEST_F(Read, KeepsFfmpegOutOfReachOfCtrlC) {
  // The fifth field is the process group.
  fake_ffmpeg(
      "awk '{ print \"[error] leads its group: \" ($1 == $5) }' /proc/$$/stat >&2\nexit 1\n");
  EXPECT_THAT([&] { decode_string(m4a_); }, Complains("leads its group: 1"));
}

TEST_F(Read, RunsOnSeveralThreads) {
  const auto path = encode("a.wav", tone(440, 44100, 20000), 44100);
  std::vector<std::future<Audio>> results;
  for (int i = 0; i < 8; ++i) {
    results.push_back(
        std::async(std::launch::async, [&, i] { return read(path, {8000 + 999 * i}); }));
  }
  for (auto& result : results) {
    const auto audio = result.get();
    EXPECT_TRUE(audio.samples.equal(resample(read(path).samples, 44100, audio.sample_rate)));
  }
}

TEST(Resample, KeepsTonesAndLeadingAxes) {
  const auto tones = [](int64_t rate) {
    return torch::stack({tone(300, rate, rate), tone(2500, rate, rate)}).unsqueeze(0);
  };
  const auto result = resample(tones(8000), 8000, 22050);
  EXPECT_LE(error_to_peak(result.slice(2, 900, -900), tones(22050).slice(2, 900, -900)), 1e-4);
  EXPECT_EQ(resample(torch::zeros({2, 0}), 8000, 16000).size(1), 0);
  EXPECT_EQ(resample(torch::ones({1}), 8000, 48000).size(0), 6);
  EXPECT_THAT([&] { resample(result, 0, 8000); }, Complains("from 0 Hz"));
}

}  // namespace
}  // namespace tutti::audio
