#include "tutti/internal/decoding/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <stdexcept>
#include <system_error>
#include <vector>

namespace tutti::decoding {
namespace {

constexpr int64_t kCopyBytes = 1 << 16;

[[noreturn]] void fail(const std::string& context = "") {
  throw std::runtime_error(context + std::generic_category().message(errno));
}

struct stat status_of(int descriptor) {
  struct stat status{};
  if (::fstat(descriptor, &status) != 0) fail();
  return status;
}

}  // namespace

File::File(int descriptor) : descriptor_(descriptor) {
  if (descriptor < 0) fail();
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

File File::open(const std::filesystem::path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) fail();
  if (S_ISDIR(status.st_mode)) throw std::runtime_error("is a folder, not an audio file");
  if (S_ISFIFO(status.st_mode)) {
    std::ifstream pipe(path, std::ios::binary);
    if (!pipe) fail();
    return from_stream(pipe);
  }
  if (!S_ISREG(status.st_mode)) throw std::runtime_error("is neither a file nor a pipe");
  return File(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
}

File File::temporary() {
  std::string name = std::filesystem::temp_directory_path() / "tutti-audio-XXXXXX";
  const int descriptor = ::mkostemp(name.data(), O_CLOEXEC);
  if (descriptor < 0) fail("cannot create " + name + ": ");
  ::unlink(name.c_str());
  return File(descriptor);
}

File File::from_stream(std::istream& stream) {
  if (!stream) throw std::runtime_error("cannot be read");
  File file = temporary();
  std::vector<char> block(kCopyBytes);
  // The buffer is read directly, since the stream may be set to throw at its end.
  while (const auto count = stream.rdbuf()->sgetn(block.data(), std::ssize(block))) {
    file.append(block.data(), count);
  }
  return file;
}

File File::from_bytes(std::span<const std::byte> bytes) {
  File file(::memfd_create("tutti-audio", MFD_CLOEXEC));
  file.append(bytes.data(), bytes.size());
  return file;
}

File File::slice(int64_t offset, int64_t size) const {
  File file(::fcntl(descriptor_, F_DUPFD_CLOEXEC, 0));
  file.start_ = start_ + offset;
  file.size_ = size;
  return file;
}

File File::standalone() const {
  if (size() == status_of(descriptor_).st_size) return slice(0, size());
  File copy = temporary();
  for (int64_t done = 0; done < size(); done += kCopyBytes) {
    const std::string block = read(done, kCopyBytes);
    copy.append(block.data(), block.size());
  }
  return copy;
}

int64_t File::size() const { return size_ ? *size_ : status_of(descriptor_).st_size; }

File::Version File::version() const {
  const struct stat status = status_of(descriptor_);
  return {static_cast<int64_t>(status.st_dev), static_cast<int64_t>(status.st_ino), status.st_size,
          status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
}

int64_t File::read(int64_t offset, void* to, int64_t count) const noexcept {
  if (size_) count = std::min(count, *size_ - offset);
  int64_t done = 0;
  while (done < count) {
    const auto got =
        ::pread(descriptor_, static_cast<char*>(to) + done, count - done, start_ + offset + done);
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) break;
    done += got;
  }
  return done;
}

std::string File::read(int64_t offset, int64_t count) const {
  std::string bytes(count, '\0');
  bytes.resize(read(offset, bytes.data(), count));
  return bytes;
}

void File::append(const void* bytes, size_t count) const {
  for (size_t done = 0; done < count;) {
    const auto written = ::write(descriptor_, static_cast<const char*>(bytes) + done, count - done);
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail("cannot write a temporary copy: ");
    done += written;
  }
}

}  // namespace tutti::decoding
