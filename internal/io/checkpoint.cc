#include "tutti/internal/io/checkpoint.h"

#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>

#include "tutti/internal/io/files.h"

namespace tutti::io {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "checkpoint-";
constexpr std::string_view kSuffix = ".safetensors";
// A tensor of bytes, so that the checksum covers it.
constexpr const char* kRecord = "record.json";
constexpr size_t kKept = 2;

// By step, the newest first.
std::map<int64_t, fs::path, std::greater<>> find_checkpoints(const fs::path& folder) {
  std::map<int64_t, fs::path, std::greater<>> by_step;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, absent)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(kPrefix)) continue;
    int64_t step = 0;
    const auto [rest, fault] = std::from_chars(&name[kPrefix.size()], &name[name.size()], step);
    if (fault == std::errc() && rest == kSuffix) by_step[step] = entry.path();
  }
  return by_step;
}

Checkpoint read_one(const fs::path& path, const Format& format) {
  Checkpoint checkpoint{.record = {}, .tensors = read_safetensors(path, Checksum::kRequired)};
  about_file(path, [&] {
    const auto bytes = checkpoint.tensors.extract(kRecord);
    if (!bytes) throw std::runtime_error("it is no checkpoint");
    checkpoint.record = parse_json(
        {static_cast<const char*>(bytes.mapped().const_data_ptr()), bytes.mapped().nbytes()});
    format.check(checkpoint.record);
  });
  return checkpoint;
}

}  // namespace

std::vector<fs::path> list_checkpoints(const fs::path& folder) {
  std::vector<fs::path> paths;
  for (const auto& [step, path] : find_checkpoints(folder)) paths.push_back(path);
  return paths;
}

void save_checkpoint(const fs::path& folder, int64_t step, Checkpoint checkpoint,
                     const Format& format) {
  if (const auto there = find_checkpoints(folder); !there.empty() && there.begin()->first > step) {
    throw std::runtime_error(there.begin()->second.string() + " is of a later step than " +
                             std::to_string(step) + ": resume from it, or save to another folder");
  }
  std::string text = format.stamp(checkpoint.record).dump();
  checkpoint.tensors[kRecord] = at::from_blob(text.data(), {std::ssize(text)}, at::kByte);
  std::string name = std::to_string(step);
  name.insert(0, 8 - std::min<size_t>(name.size(), 8), '0');
  write_safetensors(folder / name.insert(0, kPrefix).append(kSuffix), checkpoint.tensors);
  const std::vector<fs::path> all = list_checkpoints(folder);
  for (size_t i = kKept; i < all.size(); ++i) fs::remove(all[i]);
}

Checkpoint read_checkpoint(const fs::path& path, const Format& format) try {
  return read_one(path, format);
} catch (const std::runtime_error& error) {
  const std::vector<fs::path> saved = list_checkpoints(path.parent_path());
  if (saved.size() < 2 || saved[0] != path) throw;
  throw std::runtime_error(std::string(error.what()) + "; move it away to resume from " +
                           saved[1].filename().string());
}

}  // namespace tutti::io
