#pragma once

#include <torch/serialize/archive.h>

#include <optional>
#include <string>
#include <string_view>

// LibTorch's archives in memory. Saving is the only way to read what an OutputArchive holds.
namespace tutti::dp::internal {

// The bytes of the archive that `write` fills.
template <class Write>
std::string archive_bytes(const Write& write) {
  torch::serialize::OutputArchive archive;
  write(archive);
  std::string bytes;
  archive.save_to([&](const void* data, size_t size) {
    bytes.append(static_cast<const char*>(data), size);
    return size;
  });
  return bytes;
}

// With a `device`, the tensors land there and not where they were saved from.
inline torch::serialize::InputArchive open_archive(std::string_view bytes,
                                                   std::optional<c10::Device> device = {}) {
  torch::serialize::InputArchive archive;
  archive.load_from(bytes.data(), bytes.size(), device);
  return archive;
}

}  // namespace tutti::dp::internal
