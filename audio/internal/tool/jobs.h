#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

// Pairs each input of //audio:features with the file to write. All names are settled before any
// audio is decoded.
namespace tutti::audio::tool {

struct Job {
  // "-" is standard input.
  std::filesystem::path input;
  std::filesystem::path output;
  // Why it cannot be done, if that is known already.
  std::string fault = {};
};

struct Jobs {
  std::vector<Job> list;
  // Files in the folders that are audio neither by their name nor by their content.
  int64_t skipped = 0;
};

// If `out` ends in .npy or .png, it is the output of the one input. Otherwise it is a folder, in
// which each output has its input's name, or its path within an input folder, plus ".<format>".
// An empty format is that of `out`, or else npy. Throws std::invalid_argument if these do not fit.
Jobs plan_jobs(const std::vector<std::filesystem::path>& inputs, const std::filesystem::path& out,
               const std::string& format);

}  // namespace tutti::audio::tool
