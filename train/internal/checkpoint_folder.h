#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <set>

namespace tutti::train::internal {

// A folder of checkpoints that belongs to one job. Everything here throws std::runtime_error with
// the path and the cause.
class CheckpointFolder {
 public:
  explicit CheckpointFolder(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }

  // The newest checkpoint, or an empty path.
  std::filesystem::path newest();

  // Before a resume: what only other objects of this process have written is a stranger's, unless
  // it is adopted.
  void forget_inherited();
  // After a resume that succeeded: the checkpoints that newest() last saw are this job's.
  void adopt();

  // Creates and locks the folder, and removes what a killed run left half written. Refuses it if it
  // has a later step, or a checkpoint that is not this job's.
  void claim(int64_t step);

  // Once the checkpoint is there: deletes all but the newest two.
  void finish(int64_t step);

 private:
  std::filesystem::path path_;
  // A lock may not reach other machines, so a stranger is also known by its files.
  std::set<int64_t> known_;
  bool is_inherited_ = true;
  std::set<int64_t> seen_;
  std::shared_ptr<const void> lock_;
};

}  // namespace tutti::train::internal
