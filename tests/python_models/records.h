#pragma once

#include <caffe2/serialize/inline_container.h>

#include <filesystem>
#include <map>
#include <string>

// The contents of PyTorch's zip files, for tests that damage them.
namespace tutti::testing {

using Records = std::map<std::string, std::string>;

inline Records read_records(const std::filesystem::path& path) {
  caffe2::serialize::PyTorchStreamReader reader(path.string());
  Records records;
  for (const std::string& name : reader.getAllRecords()) {
    const auto [data, size] = reader.getRecord(name);
    records[name].assign(static_cast<const char*>(data.get()), size);
  }
  return records;
}

inline void write_records(const std::filesystem::path& path, const Records& records,
                          bool compress = false) {
  caffe2::serialize::PyTorchStreamWriter writer(path.string());
  for (const auto& [name, bytes] : records)
    writer.writeRecord(name, bytes.data(), bytes.size(), compress);
}

}  // namespace tutti::testing
