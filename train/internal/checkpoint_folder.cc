#include "tutti/train/internal/checkpoint_folder.h"

#include <cstddef>
#include <stdexcept>
#include <string>
#include <tuple>
#include <utility>

#include "tutti/internal/base/errors.h"
#include "tutti/internal/io/checkpoint.h"
#include "tutti/internal/io/files.h"

namespace tutti::train::internal {

namespace fs = std::filesystem;

CheckpointFolder::CheckpointFolder(fs::path path) : path_(std::move(path)) {
  // Saving or resuming reports a fault, on all ranks together.
  std::ignore = base_internal::attempt([&] { newest(); });
}

fs::path CheckpointFolder::newest() {
  known_ = io::list_checkpoints(path_);
  return known_.empty() ? fs::path() : known_.rbegin()->second;
}

void CheckpointFolder::claim(int64_t step) {
  io::create_folder(path_);
  auto lock = io::lock_folder(path_);
  for (const auto& [other, file] : io::list_checkpoints(path_)) {
    if (!known_.contains(other)) {
      throw std::runtime_error("another run has written " + file.string() +
                               " since this one began: give each run a folder of its own");
    }
    if (other <= step) continue;
    throw std::runtime_error(file.string() + " is of a later step than " + std::to_string(step) +
                             ": resume from it, or save to another folder");
  }
  if (std::exchange(lock_, lock) == lock) return;
  for (const fs::directory_entry& entry : fs::directory_iterator(path_)) {
    const fs::path name = entry.path().filename();
    if (name.string().starts_with("checkpoint-") && name.extension() == io::kPartial)
      fs::remove(entry.path());
  }
}

void CheckpointFolder::finish(int64_t step) {
  constexpr size_t kKept = 2;
  known_[step] = io::checkpoint_path(path_, step);
  const auto all = io::list_checkpoints(path_);
  size_t left = all.size();
  for (const auto& [other, file] : all) {
    if (left-- > kKept && known_.erase(other) > 0) fs::remove(file);
  }
}

}  // namespace tutti::train::internal
