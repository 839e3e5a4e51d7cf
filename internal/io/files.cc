#include "tutti/internal/io/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <map>
#include <memory>
#include <mutex>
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

// A file's device and number.
std::pair<dev_t, ino_t> identity_of_file(int descriptor) {
  struct stat status{};
  fstat(descriptor, &status);
  return {status.st_dev, status.st_ino};
}

// Waits for another writer, which may then have given the file its final name.
int open_alone(const fs::path& path) {
  while (true) {
    const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor < 0) return descriptor;
    // Other failures come from file systems that have no locks.
    const bool interrupted = flock(descriptor, LOCK_EX) != 0 && errno == EINTR;
    struct stat named{};
    if (!interrupted && stat(path.c_str(), &named) == 0 &&
        std::pair(named.st_dev, named.st_ino) == identity_of_file(descriptor)) {
      return descriptor;
    }
    close(descriptor);
  }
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

NewFile::NewFile(fs::path path)
    : path_(std::move(path)),
      partial_(path_.string() + kPartial),
      descriptor_(open_alone(partial_)) {
  if (descriptor_ < 0) fail("write", path_, errno);
}

NewFile::~NewFile() {
  if (!partial_.empty()) unlink(partial_.c_str());
  close(descriptor_);
}

void NewFile::write_at(uint64_t offset, std::string_view bytes) {
  size_ = std::max<uint64_t>(size_, offset + bytes.size());
  while (!bytes.empty()) {
    const ssize_t count =
        pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("write", path_, errno);
    bytes.remove_prefix(count);
    offset += count;
  }
}

void NewFile::commit() {
  // A killed writer may have left a longer file.
  if (ftruncate(descriptor_, static_cast<off_t>(size_)) != 0 || fsync(descriptor_) != 0 ||
      std::rename(partial_.c_str(), path_.c_str()) != 0) {
    fail("write", path_, errno);
  }
  partial_.clear();
  sync_folder(path_.parent_path());
}

void write_file(const fs::path& path, const std::vector<std::string_view>& parts) {
  NewFile file(path);
  uint64_t offset = 0;
  for (const std::string_view part : parts) {
    file.write_at(offset, part);
    offset += part.size();
  }
  file.commit();
}

void remove_if_abandoned(const fs::path& partial) {
  const int descriptor = open(partial.c_str(), O_WRONLY | O_CLOEXEC);
  if (descriptor < 0) return;
  if (flock(descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) unlink(partial.c_str());
  close(descriptor);
}

std::shared_ptr<const void> lock_folder(const fs::path& folder, const char* file) {
  static std::mutex mutex;
  static std::map<std::pair<dev_t, ino_t>, std::weak_ptr<const void>> held;
  const int descriptor = file ? open((folder / file).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666)
                              : open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) fail("write to", folder, errno);
  std::shared_ptr<const void> lock(&held, [descriptor](const void*) { close(descriptor); });
  const std::scoped_lock in_turn(mutex);
  auto& earlier = held[identity_of_file(descriptor)];
  if (auto own = earlier.lock()) return own;
  // Other failures come from file systems that have no locks.
  if (flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw std::runtime_error("another run is writing to " + folder.string() +
                             ": stop it, or choose another folder");
  }
  earlier = lock;
  return lock;
}

bool create_folder(const fs::path& folder) {
  std::error_code error;
  const bool created = fs::create_directories(folder, error);
  if (error) fail("create the folder", folder, error.value());
  return created;
}

}  // namespace tutti::io
