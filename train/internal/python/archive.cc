#include "tutti/train/internal/python/archive.h"

#include "tutti/internal/base/require.h"

namespace tutti::train::internal {
namespace {

using base_internal::require;

constexpr int64_t kMostText = 64 << 20;

}  // namespace

Archive::Archive(const std::filesystem::path& path)
    : reader_(path.string()),
      most_bytes_(16 * static_cast<int64_t>(std::filesystem::file_size(path)) + kMostText) {
  int64_t left = most_bytes_;
  for (const std::string& name : names()) {
    const int64_t size = size_of(name);
    require(size >= 0 && size <= left, "it would unpack to more than 16 times its size");
    left -= size;
  }
}

int64_t Archive::size_of(const std::string& name) {
  require(has(name), "it lacks the record '", name, "'");
  return static_cast<int64_t>(reader_.getRecordSize(name));
}

std::string Archive::text(const std::string& name) {
  const int64_t size = size_of(name);
  require(size <= kMostText, "its record '", name, "' is larger than 64 MiB");
  std::string text(size, '\0');
  read(name, text.data(), size);
  return text;
}

void Archive::read(const std::string& name, void* place, int64_t size) {
  if (size > 0) reader_.getRecord(name, place, size);
}

}  // namespace tutti::train::internal
