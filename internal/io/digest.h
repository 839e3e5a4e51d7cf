#pragma once

#include <absl/strings/str_format.h>
#include <zlib.h>

#include <cstdint>
#include <string>
#include <string_view>

// A count and a checksum for a long list, such as a corpus's clips. A checkpoint stores it, so that
// a resumed run notices other data.
namespace tutti::io {

// Stands for a list in a plan, and tells it from others.
class Digest {
 public:
  void add(std::string_view item) {
    if (!item.empty())
      crc_ = crc32_z(crc_, reinterpret_cast<const Bytef*>(item.data()), item.size());
    crc_ = crc32_z(crc_, reinterpret_cast<const Bytef*>(""), 1);
    ++count_;
  }
  std::string of(std::string_view things) const {
    return absl::StrFormat("%d %s, checksum %08x", count_, things, crc_);
  }

 private:
  uLong crc_ = 0;
  int64_t count_ = 0;
};

}  // namespace tutti::io
