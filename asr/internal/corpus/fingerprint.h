#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

namespace tutti::asr::internal {

// Remembers an audio file's contents, so that a run notices when they change. It goes by the bytes,
// since lossy formats decode a little differently on each kind of CPU. Thread-safe.
class Fingerprint {
 public:
  // The first call takes the file's checksum. Later ones throw std::runtime_error if it differs;
  // they read the file again only if the file system says that it was touched.
  void check(const std::string& path);

  // The CRC-32 of the file, once it has been checked.
  uint32_t checksum() const;

 private:
  // The inode, the size, and the times of modification and of change.
  using Stamp = std::array<int64_t, 6>;

  mutable std::mutex mutex_;
  std::optional<Stamp> stamp_;
  uint32_t checksum_ = 0;
};

}  // namespace tutti::asr::internal
