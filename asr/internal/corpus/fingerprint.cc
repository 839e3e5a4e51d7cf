#include "tutti/asr/internal/corpus/fingerprint.h"

#include <sys/stat.h>
#include <zlib.h>

#include <cerrno>
#include <fstream>
#include <stdexcept>
#include <system_error>

#include "tutti/internal/io/files.h"

namespace tutti::asr::internal {
namespace {

uint32_t crc_of_file(const std::string& path) {
  std::ifstream file = io::open_file(path);
  uLong crc = 0;
  std::array<char, 1 << 16> block{};
  while (file.read(block.data(), block.size()) || file.gcount() > 0) {
    crc = crc32_z(crc, reinterpret_cast<const Bytef*>(block.data()), file.gcount());
  }
  if (file.bad()) throw std::system_error(errno, std::generic_category());
  return crc;
}

}  // namespace

void Fingerprint::check(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) throw std::system_error(errno, std::generic_category());
  const Stamp stamp = {static_cast<int64_t>(status.st_ino),
                       status.st_size,
                       status.st_mtim.tv_sec,
                       status.st_mtim.tv_nsec,
                       status.st_ctim.tv_sec,
                       status.st_ctim.tv_nsec};
  const std::scoped_lock lock(mutex_);
  if (stamp_ == stamp) return;
  const uint32_t checksum = crc_of_file(path);
  if (stamp_ && checksum != checksum_) {
    throw std::runtime_error("changed during the run; restore it and resume, or start a new run");
  }
  stamp_ = stamp;
  checksum_ = checksum;
}

uint32_t Fingerprint::checksum() const {
  const std::scoped_lock lock(mutex_);
  return checksum_;
}

}  // namespace tutti::asr::internal
