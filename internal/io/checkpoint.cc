#include "tutti/internal/io/checkpoint.h"

#include <ATen/ops/from_blob.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/strip.h>

#include <cstddef>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>

#include "tutti/internal/io/files.h"
#include "tutti/internal/io/model_folder.h"

namespace tutti::io {
namespace {

namespace fs = std::filesystem;

constexpr Format kFormat{.type = "tutti_checkpoint", .version = 3};
// A tensor of bytes, so that the checksum covers it.
constexpr const char* kRecord = "record.json";
constexpr size_t kKept = 2;

}  // namespace

std::vector<fs::path> list_checkpoints(const fs::path& folder) {
  std::map<int64_t, fs::path, std::greater<>> by_step;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, absent)) {
    const std::string name = entry.path().filename();
    std::string_view digits = name;
    int64_t step = 0;
    if (absl::ConsumePrefix(&digits, "checkpoint-") &&
        absl::ConsumeSuffix(&digits, ".safetensors") && absl::SimpleAtoi(digits, &step)) {
      by_step[step] = entry.path();
    }
  }
  std::vector<fs::path> paths;
  for (const auto& [step, path] : by_step) paths.push_back(path);
  return paths;
}

void save_checkpoint(const fs::path& folder, int64_t step, Checkpoint checkpoint) {
  std::string text = kFormat.stamp(checkpoint.record).dump();
  checkpoint.tensors[kRecord] = at::from_blob(text.data(), {std::ssize(text)}, at::kByte);
  write_safetensors(folder / absl::StrFormat("checkpoint-%08d.safetensors", step),
                    checkpoint.tensors);
  const std::vector<fs::path> all = list_checkpoints(folder);
  for (size_t i = kKept; i < all.size(); ++i) fs::remove(all[i]);
}

Checkpoint read_checkpoint(const fs::path& path) {
  Checkpoint checkpoint{.record = {}, .tensors = read_safetensors(path, Checksum::kRequired)};
  about_file(path, [&] {
    const auto bytes = checkpoint.tensors.extract(kRecord);
    if (!bytes) throw std::runtime_error("it is no checkpoint");
    checkpoint.record = parse_json(
        {static_cast<const char*>(bytes.mapped().const_data_ptr()), bytes.mapped().nbytes()});
    kFormat.check(checkpoint.record);
  });
  return checkpoint;
}

}  // namespace tutti::io
