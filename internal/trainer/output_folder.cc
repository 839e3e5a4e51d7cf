#include "tutti/internal/trainer/output_folder.h"

#include <array>
#include <cstdlib>
#include <ctime>
#include <stdexcept>
#include <string>
#include <system_error>

#include "tutti/internal/io/checkpoint.h"
#include "tutti/internal/io/files.h"
#include "tutti/internal/io/model_folder.h"

namespace tutti::trainer {

namespace fs = std::filesystem;

void OutputFolder::check(const fs::path& folder, bool resume) {
  const auto refuse = [&](const char* why) { throw std::runtime_error(folder.string() + why); };
  std::error_code error;
  if (!fs::exists(folder, error)) return;
  if (!fs::is_directory(folder)) refuse(" is not a folder: choose another --out");
  if (fs::is_empty(folder)) return;
  const bool saved = !io::list_checkpoints(folder).empty();
  if (!resume) {
    refuse(saved ? " is not empty: add --resume to continue its run, or choose a new --out"
                 : " is not empty: choose a new folder for --out");
  }
  // The log is a run's first file, and its first checkpoint comes before its first model.
  if (!saved && (!fs::exists(folder / kLogFile) || fs::exists(folder / io::kWeightsFile))) {
    refuse(" is not empty and has no checkpoint to resume from: choose a new --out");
  }
}

fs::path OutputFolder::create_fresh(std::string_view name) {
  const char* workspace = std::getenv("BUILD_WORKSPACE_DIRECTORY");
  const fs::path runs = (workspace != nullptr ? fs::path(workspace) : fs::current_path()) / "runs";
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 32> stamp{};
  std::strftime(stamp.data(), stamp.size(), "-%Y%m%d-%H%M%S", localtime_r(&now, &local));
  const std::string stem = std::string(name) + stamp.data();
  fs::path folder = runs / stem;
  for (int n = 2; !io::create_folder(folder); ++n) folder = runs / (stem + "-" + std::to_string(n));
  return folder;
}

OutputFolder::OutputFolder(const fs::path& folder, bool resume) {
  check(folder, resume);
  io::create_folder(folder);
  lock_ = io::lock_folder(folder, kLogFile);
}

}  // namespace tutti::trainer
