#include "tutti/internal/io/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <stdexcept>
#include <system_error>
#include <utility>

namespace tutti::io {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(const char* action, const fs::path& path, int code) {
  throw std::system_error(code, std::generic_category(),
                          std::string("cannot ") + action + " " + path.string());
}

// Returns false with errno set.
bool write_and_sync(const fs::path& path, const std::vector<std::string_view>& parts) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "wbe"), std::fclose);
  if (!file) return false;
  for (const std::string_view part : parts) {
    if (!part.empty() && std::fwrite(part.data(), part.size(), 1, file.get()) != 1) return false;
  }
  return std::fflush(file.get()) == 0 && fsync(fileno(file.get())) == 0;
}

// Makes a rename durable, on file systems that can.
void sync_folder(const fs::path& folder) {
  const int descriptor = open(folder.empty() ? "." : folder.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

}  // namespace

std::ifstream open_file(const fs::path& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) fail("read", path, EISDIR);
  std::ifstream file(path, std::ios::binary);
  if (!file) fail("read", path, errno);
  return file;
}

std::string read_file(const fs::path& path, int64_t max_bytes) {
  std::ifstream file = open_file(path);
  const auto check = [&](uintmax_t size) {
    if (std::cmp_less_equal(size, max_bytes)) return;
    throw std::runtime_error(path.string() + " is larger than the limit of " +
                             std::to_string(max_bytes) + " bytes");
  };
  // A pipe has no size.
  std::error_code no_size;
  if (const uintmax_t size = fs::file_size(path, no_size); !no_size) check(size);
  std::string bytes;
  std::array<char, 1 << 16> block{};
  while (file.read(block.data(), block.size()) || file.gcount() > 0) {
    bytes.append(block.data(), file.gcount());
    check(bytes.size());
  }
  if (file.bad()) fail("read", path, errno);
  return bytes;
}

void write_file(const fs::path& path, const std::vector<std::string_view>& parts) {
  const fs::path partial = path.string() + ".partial";
  if (!write_and_sync(partial, parts) || std::rename(partial.c_str(), path.c_str()) != 0) {
    const int code = errno;
    unlink(partial.c_str());
    fail("write", path, code);
  }
  sync_folder(path.parent_path());
}

bool create_folder(const fs::path& folder) {
  std::error_code error;
  const bool created = fs::create_directories(folder, error);
  if (error) fail("create the folder", folder, error.value());
  return created;
}

}  // namespace tutti::io
