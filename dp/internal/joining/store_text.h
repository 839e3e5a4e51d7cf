#pragma once

#include <torch/csrc/distributed/c10d/Store.hpp>

#include <cstdint>
#include <string>
#include <vector>

// Text in a c10d store.
namespace tutti::dp::internal {

// Empty if the key is not set, where Store::get would wait.
inline std::string read_text(c10d::Store& store, const std::string& key) {
  return store.check({key}) ? store.get_to_str(key) : "";
}

// Adds a line in one step, so several ranks may write to the same key.
inline void append_line(c10d::Store& store, const std::string& key, const std::string& line) {
  std::vector<uint8_t> bytes(line.begin(), line.end());
  bytes.push_back('\n');
  store.append(key, bytes);
}

}  // namespace tutti::dp::internal
