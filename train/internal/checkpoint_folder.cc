#include "tutti/train/internal/checkpoint_folder.h"

#include <cstddef>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

#include "tutti/internal/io/checkpoint.h"
#include "tutti/internal/io/files.h"

namespace tutti::train::internal {

namespace fs = std::filesystem;

namespace {

// The steps that this process has adopted or written, so that a later object can go on from them.
std::set<int64_t> own_steps(const fs::path& folder, const std::set<int64_t>* now = nullptr) {
  static std::mutex mutex;
  static std::map<fs::path, std::set<int64_t>> by_folder;
  std::error_code ignored;
  const fs::path key = fs::weakly_canonical(fs::absolute(folder, ignored) / "", ignored) / "";
  const std::scoped_lock lock(mutex);
  return now ? by_folder[key] = *now : by_folder[key];
}

}  // namespace

CheckpointFolder::CheckpointFolder(fs::path path)
    : path_(std::move(path)), known_(own_steps(path_)) {}

fs::path CheckpointFolder::newest() {
  const auto all = io::list_checkpoints(path_);
  seen_.clear();
  for (const auto& [step, file] : all) seen_.insert(step);
  return all.empty() ? fs::path() : all.rbegin()->second;
}

void CheckpointFolder::forget_inherited() {
  if (std::exchange(is_inherited_, false)) known_.clear();
}

void CheckpointFolder::adopt() {
  known_ = seen_;
  own_steps(path_, &known_);
}

void CheckpointFolder::claim(int64_t step) {
  io::create_folder(path_);
  auto lock = io::lock_folder(path_);
  for (const auto& [other, file] : io::list_checkpoints(path_)) {
    if (!known_.contains(other)) {
      throw std::runtime_error("another run has written " + file.string() +
                               ": resume from it, or give each run a folder of its own");
    }
    if (other <= step) continue;
    throw std::runtime_error(file.string() + " is of a later step than " + std::to_string(step) +
                             ": resume from it, or save to another folder");
  }
  if (std::exchange(lock_, lock) == lock) return;
  for (const fs::directory_entry& entry : fs::directory_iterator(path_)) {
    const fs::path name = entry.path().filename();
    if (name.string().starts_with("checkpoint-") && name.extension() == io::kPartial)
      io::remove_if_abandoned(entry.path());
  }
}

void CheckpointFolder::finish(int64_t step) {
  constexpr size_t kKept = 2;
  known_.insert(step);
  is_inherited_ = false;
  const auto all = io::list_checkpoints(path_);
  size_t left = all.size();
  for (const auto& [other, file] : all) {
    if (left-- > kKept && known_.erase(other) > 0) fs::remove(file);
  }
  own_steps(path_, &known_);
}

}  // namespace tutti::train::internal
