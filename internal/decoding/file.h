#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <istream>
#include <optional>
#include <span>
#include <string>
#include <utility>

namespace tutti::decoding {

// Owns a file descriptor, and reads the file or a slice of it. Functions throw std::runtime_error,
// without a path.
class File {
 public:
  // Takes what a system call returned, and throws for a failure.
  explicit File(int descriptor);
  File(File&& other) noexcept
      : descriptor_(std::exchange(other.descriptor_, -1)),
        start_(other.start_),
        size_(other.size_) {}
  ~File();

  // These can all seek. Pipes and streams are copied to a temporary file that has no name.
  static File open(const std::filesystem::path& path);
  static File from_stream(std::istream& stream);
  static File from_bytes(std::span<const std::byte> bytes);

  // These bytes, which then count from 0.
  File slice(int64_t offset, int64_t size) const;
  // The same bytes, behind a descriptor that has no others. A slice may have to be copied for that.
  File standalone() const;

  int descriptor() const { return descriptor_; }
  int64_t size() const;

  // Differs between files, and changes when one is written to.
  using Version = std::array<int64_t, 5>;
  Version version() const;

  // Returns the bytes read, which are fewer only at the end or after an error.
  int64_t read(int64_t offset, void* to, int64_t count) const noexcept;
  std::string read(int64_t offset, int64_t count) const;

 private:
  static File temporary();
  void append(const void* bytes, size_t count) const;

  int descriptor_;
  int64_t start_ = 0;
  // Absent unless it is a slice.
  std::optional<int64_t> size_;
};

}  // namespace tutti::decoding
