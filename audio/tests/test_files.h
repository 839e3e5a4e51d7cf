#pragma once

#include <gtest/gtest.h>
#include <sndfile.h>
#include <torch/types.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <numbers>
#include <stdexcept>
#include <string>

namespace tutti::audio {

inline torch::Tensor tone(double hertz, int64_t rate, int64_t samples) {
  const auto time = torch::arange(samples, torch::kDouble) / rate;
  return (0.5 * torch::sin(2 * std::numbers::pi * hertz * time)).to(torch::kFloat);
}

inline std::string contents(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

// A test with an empty folder, which is also its whole PATH: there is no ffmpeg unless it adds one.
class WithFolder : public ::testing::Test {
 protected:
  void SetUp() override {
    std::string name = ::testing::TempDir() + "audio-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    folder_ = name;
    if (const char* path = std::getenv("PATH")) path_ = path;
    setenv("PATH", name.c_str(), 1);
  }

  void TearDown() override {
    setenv("PATH", path_.c_str(), 1);
    std::filesystem::remove_all(folder_);
  }

  std::filesystem::path write(const std::string& name, const std::string& bytes) {
    std::filesystem::create_directories((folder_ / name).parent_path());
    std::ofstream(folder_ / name, std::ios::binary) << bytes;
    return folder_ / name;
  }

  // `samples` is [n] or [n, channels].
  std::filesystem::path encode(const std::string& name, const torch::Tensor& samples, int rate,
                               int format = SF_FORMAT_WAV | SF_FORMAT_FLOAT) {
    SF_INFO info{};
    info.samplerate = rate;
    info.channels = samples.dim() == 1 ? 1 : samples.size(1);
    info.format = format;
    const auto path = write(name, "");
    SNDFILE* file = sf_open(path.c_str(), SFM_WRITE, &info);
    if (file == nullptr) throw std::runtime_error(sf_strerror(nullptr));
    sf_writef_float(file, samples.contiguous().data_ptr<float>(), samples.size(0));
    sf_close(file);
    return path;
  }

  std::filesystem::path folder_;

 private:
  std::string path_;
};

}  // namespace tutti::audio
