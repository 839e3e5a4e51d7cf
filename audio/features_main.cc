#include <absl/flags/flag.h>

#include <cstdint>
#include <filesystem>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "tutti/audio/internal/tool/convert.h"
#include "tutti/device/policy.h"
#include "tutti/internal/app/logging.h"
#include "tutti/internal/app/program.h"
#include "tutti/internal/io/escape.h"

ABSL_FLAG(std::string, out, "", "F.npy or F.png for one file; otherwise a folder.");
ABSL_FLAG(std::string, format, "", "What to write into a folder: npy (the default) or png.");
ABSL_FLAG(bool, overwrite, false, "Replace outputs that exist.");
ABSL_FLAG(std::string, devices, "auto", "auto, or a list such as cuda:0,cuda:1 or 4xcpu.");
ABSL_FLAG(std::string, feature, "log_mel", "log_mel, mel, mfcc, gammatone, stft, cqt, vqt or cfp.");
ABSL_FLAG(int64_t, sample_rate, 16000, "The rate that the audio is resampled to.");
ABSL_FLAG(int64_t, n_fft, 400, "Samples in a frame. cqt, vqt and cfp choose their own.");
ABSL_FLAG(int64_t, hop_length, 160, "Samples from one frame to the next.");
ABSL_FLAG(std::optional<int64_t>, bands, std::nullopt,
          "Rows of the result: 80 for log_mel and mel, 20 for mfcc, 64 for gammatone, "
          "84 for cqt and vqt.");
ABSL_FLAG(std::optional<double>, fmin, std::nullopt,
          "The lowest frequency: 0, or 32.7 for cqt and vqt, or 80 for cfp.");
ABSL_FLAG(std::optional<double>, fmax, std::nullopt,
          "The highest frequency: half the rate, or 1000 for cfp.");
ABSL_FLAG(bool, normalize, false, "Give each band of log_mel a mean of 0 and a deviation of 1.");
ABSL_FLAG(double, gamma, 0, "Hertz added to the bandwidth of every bin of vqt.");
ABSL_FLAG(double, offset, 0, "Seconds to skip in each file.");
ABSL_FLAG(std::optional<double>, duration, std::nullopt, "Seconds to read from each file: all.");
ABSL_FLAG(std::optional<int64_t>, channel, std::nullopt,
          "The channel to read, counted from 0: the average of all.");
ABSL_FLAG(std::optional<int64_t>, track, std::nullopt,
          "The audio track of a video to read, counted from 0: the file's default.");

namespace tutti::audio::tool {
namespace {

constexpr const char* kUsage =
    "Writes the features of audio files as NumPy arrays [bands, frames], or as pictures.\n\n"
    "  features FILE --out=F.npy\n"
    "  features FILE --out=F.png\n"
    "  features FILE_OR_FOLDER... --out=FOLDER\n\n"
    "The file - is standard input.";

Settings settings_from_flags() {
  return {.feature = absl::GetFlag(FLAGS_feature),
          .reading = {.sample_rate = absl::GetFlag(FLAGS_sample_rate),
                      .offset_seconds = absl::GetFlag(FLAGS_offset),
                      .duration_seconds = absl::GetFlag(FLAGS_duration),
                      .channel = absl::GetFlag(FLAGS_channel),
                      .track = absl::GetFlag(FLAGS_track)},
          .n_fft = absl::GetFlag(FLAGS_n_fft),
          .hop_length = absl::GetFlag(FLAGS_hop_length),
          .bands = absl::GetFlag(FLAGS_bands),
          .fmin = absl::GetFlag(FLAGS_fmin),
          .fmax = absl::GetFlag(FLAGS_fmax),
          .normalize = absl::GetFlag(FLAGS_normalize),
          .gamma = absl::GetFlag(FLAGS_gamma)};
}

// Returns whether every file was converted.
bool run(const std::vector<std::string>& arguments) {
  std::vector<std::filesystem::path> inputs;
  for (const auto& argument : arguments) {
    inputs.push_back(argument == "-" ? "-" : app::user_path(argument));
  }
  const auto out = app::user_path(absl::GetFlag(FLAGS_out));
  const Jobs jobs = plan_jobs(inputs, out, absl::GetFlag(FLAGS_format));
  const auto placement = device::select(absl::GetFlag(FLAGS_devices));
  LOG(INFO) << placement.reason;
  if (jobs.skipped > 0) LOG(INFO) << "Skipped as not audio: " << jobs.skipped;

  const auto total = std::ssize(jobs.list);
  const int64_t failures =
      convert(jobs.list, settings_from_flags(), placement, absl::GetFlag(FLAGS_overwrite));
  if (total > 1) {
    std::cout << "Wrote " << total - failures << " of " << total << " files to "
              << io::escape(out.string()) << '\n';
  } else if (failures == 0) {
    std::cout << "Wrote " << io::escape(jobs.list[0].output.string()) << '\n';
  }
  return failures == 0;
}

}  // namespace
}  // namespace tutti::audio::tool

int main(int argc, char** argv) {
  namespace tool = tutti::audio::tool;
  bool complete = true;
  const int status = tutti::app::run_main(
      argc, argv, tool::kUsage, [&](const auto& arguments) { complete = tool::run(arguments); });
  return complete ? status : 1;
}
