#pragma once

#include <filesystem>
#include <functional>
#include <set>
#include <string>

#include "tutti/dp/collective/process_group.h"
#include "tutti/internal/io/safetensors.h"

namespace tutti::train::internal {

// What one rank gives to a file.
struct OwnTensors {
  io::NamedTensors tensors = {};
  // The names of those that are refused unless all their values are finite.
  std::set<std::string> finite = {};
};

// Has rank 0 write one safetensors file with the tensors of all ranks, a few MB at a time. Of two
// with one name, the lower rank's counts. Every rank runs `confirm` once all values have been on
// the host; the file appears only if none throws. Throws std::runtime_error on all ranks.
void write_gathered(const dp::ProcessGroup& group, const std::filesystem::path& path,
                    const OwnTensors& own, const std::function<void()>& confirm);

}  // namespace tutti::train::internal
