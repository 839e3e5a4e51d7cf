#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

// Every function here throws std::runtime_error with the path and the cause.
namespace tutti::io {

// Opens a file for binary reading.
std::ifstream open_file(const std::filesystem::path& path);

// The file's bytes. Stops reading and throws as soon as there are more than `max_bytes`.
std::string read_file(const std::filesystem::path& path, int64_t max_bytes);

// Replaces the file with the concatenated `parts`, and syncs it. After a failure or a crash, the
// path holds its old contents or its new ones in full. One writer for each path at a time.
void write_file(const std::filesystem::path& path, const std::vector<std::string_view>& parts);

// With its parents. False if it was there already.
bool create_folder(const std::filesystem::path& folder);

// Returns `work()`, and puts the path in front of any std::runtime_error from it.
template <class Work>
auto about_file(const std::filesystem::path& path, const Work& work) {
  try {
    return work();
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(path.string() + ": " + error.what());
  }
}

}  // namespace tutti::io
