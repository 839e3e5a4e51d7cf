#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

// Every function here throws std::runtime_error with the path and the cause.
namespace tutti::train {

// Opens a file for binary reading.
std::ifstream open_file(const std::filesystem::path& path);

// The file's bytes. Stops reading and throws as soon as there are more than `max_bytes`.
std::string read_file(const std::filesystem::path& path, int64_t max_bytes);

// Replaces the file with the concatenated `parts`, and syncs it. After a failure or a crash, the
// path holds its old contents or its new ones in full. One writer for each path at a time.
void write_file(const std::filesystem::path& path, const std::vector<std::string_view>& parts);

}  // namespace tutti::train
