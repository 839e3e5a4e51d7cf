// Runs the program as a user does.

#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <png.h>
#include <spawn.h>
#include <sys/wait.h>
#include <torch/types.h>
#include <unistd.h>

#include <filesystem>
#include <string>
#include <tuple>
#include <vector>

#include "tutti/audio/log_mel.h"
#include "tutti/audio/tests/test_files.h"
#include "tutti/audio/tests/test_util.h"

namespace tutti::audio {
namespace {

using ::testing::HasSubstr;

class FeaturesProgram : public WithFolder {
 protected:
  void SetUp() override {
    WithFolder::SetUp();
    // As under `bazel run`, paths are relative to this.
    setenv("BUILD_WORKING_DIRECTORY", folder_.c_str(), 1);
    encode("in/tone.wav", wave_, 16000);
  }

  // Returns the exit status. Standard input is the tone.
  int run(std::vector<const char*> arguments) {
    arguments.insert(arguments.begin(), "audio/features");
    arguments.push_back(nullptr);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, 0, (folder_ / "in/tone.wav").c_str(), O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, 2, write("log", "").c_str(), O_WRONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, 2, 1);
    pid_t process = 0;
    int status = -1;
    if (posix_spawn(&process, arguments[0], &actions, nullptr,
                    const_cast<char* const*>(arguments.data()), environ) == 0) {
      waitpid(process, &status, 0);
    }
    posix_spawn_file_actions_destroy(&actions);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  std::string log() const { return contents(folder_ / "log"); }

  void expect_log_mel(const std::string& name) const {
    auto bytes = contents(folder_ / name);
    ASSERT_EQ(bytes.size(), 128 + 80 * 101 * 4) << name << '\n' << log();
    EXPECT_EQ(bytes.substr(0, 10), std::string("\x93NUMPY\x01\x00\x76\x00", 10));
    EXPECT_THAT(bytes.substr(10, 118), HasSubstr("'shape': (80, 101)}"));
    const auto expected = std::get<0>(LogMel(LogMelOptions{{16000, 400, 160, 80}})->forward(wave_));
    // As powers, since the logarithm of a pure tone's empty bands is rounding noise.
    EXPECT_LE(error_to_peak(torch::from_blob(&bytes[128], {1, 80, 101}).exp(), expected.exp()),
              1e-5);
  }

  const torch::Tensor wave_ = tone(1000, 16000, 16000);
};

TEST_F(FeaturesProgram, WritesAnArrayFromStandardInputAndOverwritesOnlyIfAsked) {
  write("a.npy", "precious");
  EXPECT_EQ(run({"-", "--out=a.npy"}), 1);
  EXPECT_THAT(log(), HasSubstr("a.npy exists; --overwrite"));
  EXPECT_EQ(contents(folder_ / "a.npy"), "precious");
  EXPECT_EQ(run({"-", "--out=a.npy", "--overwrite"}), 0);
  expect_log_mel("a.npy");
}

TEST_F(FeaturesProgram, PrintsAnOddNameOnOneLine) {
  EXPECT_EQ(run({"-", "--out=a\n\x1b.npy"}), 0);
  EXPECT_THAT(log(), HasSubstr("/a\\n\\x1b.npy\n"));
  expect_log_mel("a\n\x1b.npy");
}

TEST_F(FeaturesProgram, WarnsOfOppositePhaseAndTakesAChannel) {
  encode("wired\n.wav", torch::stack({wave_, -wave_}, 1), 16000);
  EXPECT_EQ(run({"wired\n.wav", "--out=mixed.npy"}), 0);
  EXPECT_THAT(log(), HasSubstr("wired\\n.wav: has channels in opposite phase"));
  expect_log_mel("mixed.npy");
  encode("call.wav", torch::stack({tone(300, 16000, 16000), wave_}, 1), 16000);
  EXPECT_EQ(run({"call.wav", "--channel=1", "--out=right.npy"}), 0);
  expect_log_mel("right.npy");
}

TEST_F(FeaturesProgram, ReportsBadFilesAndConvertsTheRest) {
  encode("in/deep/no extension", wave_, 16000);
  encode("in/silent.wav", torch::zeros({0}), 16000);
  encode("other/tone.wav", wave_ / 2, 16000);
  write("in/broken.wav", "not audio");
  write("in/README", "not audio, and it does not claim to be");
  write("in/._tone.wav", "a Mac's metadata");
  EXPECT_EQ(run({"in", "absent.wav", "other/tone.wav", "--out=out", "--devices=sim:0,sim:1"}), 1);
  expect_log_mel("out/tone.wav.npy");
  expect_log_mel("out/deep/no extension.npy");
  for (const char* text : {"broken.wav: is not audio", "absent.wav: No such file",
                           "silent.wav: has no samples", "already the output of", "not audio: 1"}) {
    EXPECT_THAT(log(), HasSubstr(text));
  }
  EXPECT_THAT(log(), ::testing::Not(HasSubstr("._tone")));
}

TEST_F(FeaturesProgram, FollowsLinksToFoldersButNoLoopAndReportsABrokenLink) {
  encode("disk/deep/far.wav", wave_, 16000);
  std::filesystem::create_directory_symlink("../disk", folder_ / "in/linked");
  std::filesystem::create_directory_symlink("../../in", folder_ / "disk/deep/back");
  std::filesystem::create_directory_symlink(".", folder_ / "disk/itself");
  EXPECT_EQ(run({"in", "--out=out"}), 0);
  EXPECT_THAT(log(), HasSubstr("Wrote 2 of 2"));
  expect_log_mel("out/linked/deep/far.wav.npy");
  std::filesystem::remove_all(folder_ / "disk");
  EXPECT_EQ(run({"in", "--out=out", "--overwrite"}), 1);
  EXPECT_THAT(log(), HasSubstr("in/linked: No such file"));
}

TEST_F(FeaturesProgram, DrawsAToneBesideATickOfTheFrequencyAxis) {
  for (const char* feature :
       {"--feature=log_mel", "--feature=stft", "--feature=cqt", "--feature=vqt"}) {
    SCOPED_TRACE(feature);
    ASSERT_EQ(run({"in/tone.wav", "--out=a.png", "--overwrite", feature}), 0) << log();
    png_image image{};
    image.version = PNG_IMAGE_VERSION;
    ASSERT_TRUE(png_image_begin_read_from_file(&image, (folder_ / "a.png").c_str()));
    image.format = PNG_FORMAT_GRAY;
    const auto grey = torch::empty({image.height, image.width}, torch::kByte);
    ASSERT_TRUE(png_image_finish_read(&image, nullptr, grey.data_ptr(), 0, nullptr));
    const auto plot = grey.slice(0, 30, 430);
    const auto brightest = plot.select(1, 500) == plot.select(1, 500).max();
    const auto row = brightest.nonzero().median().item<int64_t>();
    const auto near = plot.slice(0, row - 3, row + 4);
    EXPECT_EQ(near.select(1, 105).min().item<int>(), 0) << "no tick";
    EXPECT_EQ(near.slice(1, 50, 60).min().item<int>(), 0) << "no label of four digits";
  }
}

TEST_F(FeaturesProgram, GivesCfpItsRangeOfPitches) {
  ASSERT_EQ(run({"-", "--out=a.npy", "--feature=cfp", "--fmin=100", "--fmax=400"}), 0) << log();
  EXPECT_THAT(contents(folder_ / "a.npy"), HasSubstr("'shape': (95, 101)}"));
}

TEST_F(FeaturesProgram, RefusesImpossibleFlagsBeforeWritingAnything) {
  for (const auto& [flag, text] : {std::pair{"--hop_length=0", "hop_length is 0"},
                                   {"--feature=chroma", "--feature is 'chroma'"},
                                   {"--gamma=5", "only for vqt"},
                                   {"--out=a.npy", "need a folder"}}) {
    EXPECT_EQ(run({"in", "--out=out", flag}), 1);
    EXPECT_THAT(log(), HasSubstr(text));
    EXPECT_FALSE(std::filesystem::exists(folder_ / "out"));
  }
}

}  // namespace
}  // namespace tutti::audio
