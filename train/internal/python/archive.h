#pragma once

#include <caffe2/serialize/inline_container.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace tutti::train::internal {

// The zip file in which PyTorch keeps an exported program or TorchScript.
class Archive {
 public:
  // Throws unless it is one, or if it would unpack to more than most_bytes().
  explicit Archive(const std::filesystem::path& path);

  // What the file may unfold to. PyTorch does not compress tensors, but a user's tool might.
  int64_t most_bytes() const { return most_bytes_; }
  std::vector<std::string> names() { return reader_.getAllRecords(); }
  bool has(const std::string& name) { return reader_.hasRecord(name); }
  int64_t size_of(const std::string& name);
  // Refuses more than 64 MiB.
  std::string text(const std::string& name);
  // `place` has room for `size` bytes, which must be the record's size.
  void read(const std::string& name, void* place, int64_t size);

 private:
  caffe2::serialize::PyTorchStreamReader reader_;
  int64_t most_bytes_;
};

}  // namespace tutti::train::internal
