#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>

namespace tutti::train::internal {

// A folder of checkpoints that belongs to one job. Everything here throws std::runtime_error with
// the path and the cause.
class CheckpointFolder {
 public:
  explicit CheckpointFolder(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }

  // The newest checkpoint, or an empty path. From now on, any further one must be this job's.
  std::filesystem::path newest();

  // Creates and locks the folder, and removes what a killed run left half written. Refuses it if it
  // has a later step, or if another job has saved there meanwhile.
  void claim(int64_t step);

  // Once the checkpoint is there: deletes all but the newest two.
  void finish(int64_t step);

 private:
  std::filesystem::path path_;
  // A lock may not reach other machines, so a stranger is also known by its files.
  std::map<int64_t, std::filesystem::path> known_;
  std::shared_ptr<const void> lock_;
};

}  // namespace tutti::train::internal
