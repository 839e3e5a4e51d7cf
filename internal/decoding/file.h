#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <istream>
#include <span>
#include <string>
#include <utility>

namespace tutti::decoding {

// Owns a file descriptor. Functions throw std::runtime_error, without a path.
class File {
 public:
  // Takes what a system call returned, and throws for a failure.
  explicit File(int descriptor);
  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  ~File();

  // These can all seek. Pipes and streams are copied to a temporary file that has no name.
  static File open(const std::filesystem::path& path);
  static File from_stream(std::istream& stream);
  static File from_bytes(std::span<const std::byte> bytes);

  int descriptor() const { return descriptor_; }
  int64_t size() const;

  // Returns the bytes read, which are fewer only at the end or after an error.
  int64_t read(int64_t offset, void* to, int64_t count) const noexcept;
  std::string read(int64_t offset, int64_t count) const;

 private:
  void append(const void* bytes, size_t count) const;

  int descriptor_;
};

}  // namespace tutti::decoding
