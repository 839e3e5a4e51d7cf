#include "tutti/asr/internal/corpus/gzip.h"

#include <zlib.h>

#include <array>
#include <memory>
#include <new>
#include <stdexcept>
#include <utility>

namespace tutti::asr::internal {

std::string gunzipped(std::string bytes, int64_t max_bytes) {
  if (!bytes.starts_with("\x1f\x8b")) return bytes;
  z_stream stream{};
  if (inflateInit2(&stream, 16 + MAX_WBITS) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> owner(&stream, inflateEnd);
  stream.next_in = reinterpret_cast<Bytef*>(bytes.data());
  stream.avail_in = bytes.size();
  std::string text;
  std::array<char, 1 << 16> block{};
  for (int status = Z_OK; status != Z_STREAM_END || stream.avail_in > 0;) {
    // Files that were joined hold several streams.
    if (status == Z_STREAM_END) inflateReset(&stream);
    stream.next_out = reinterpret_cast<Bytef*>(block.data());
    stream.avail_out = block.size();
    status = inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END) {
      throw std::runtime_error("the gzip file is truncated or damaged");
    }
    text.append(block.data(), block.size() - stream.avail_out);
    if (std::cmp_greater(text.size(), max_bytes)) {
      throw std::runtime_error("unpacked, it is larger than the limit of " +
                               std::to_string(max_bytes) + " bytes");
    }
  }
  return text;
}

}  // namespace tutti::asr::internal
