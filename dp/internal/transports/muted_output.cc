#include "tutti/dp/internal/transports/muted_output.h"

#include <iostream>
#include <mutex>
#include <streambuf>

namespace tutti::dp::internal {
namespace {

thread_local bool is_muted = false;

struct FilteredBuffer final : std::streambuf {
  std::streamsize xsputn(const char* text, std::streamsize size) override {
    return is_muted || !output ? size : output->sputn(text, size);
  }
  int overflow(int character) override {
    if (character == traits_type::eof() || is_muted || !output) return 0;
    return output->sputc(static_cast<char>(character));
  }
  int sync() override { return is_muted || !output ? 0 : output->pubsync(); }

  std::mutex mutex;
  int filters = 0;
  std::streambuf* output = nullptr;
};

// It outlives the filters, since another thread may be in the middle of a write.
FilteredBuffer& filtered_buffer() {
  static FilteredBuffer buffer;
  return buffer;
}

}  // namespace

OutputFilter::OutputFilter() {
  FilteredBuffer& buffer = filtered_buffer();
  const std::lock_guard lock(buffer.mutex);
  if (buffer.filters++ > 0) return;
  buffer.output = std::cout.rdbuf();
  std::cout.rdbuf(&buffer);
}

OutputFilter::~OutputFilter() {
  FilteredBuffer& buffer = filtered_buffer();
  const std::lock_guard lock(buffer.mutex);
  if (--buffer.filters == 0) std::cout.rdbuf(buffer.output);
}

void OutputFilter::mute_this_thread() { is_muted = true; }

}  // namespace tutti::dp::internal
