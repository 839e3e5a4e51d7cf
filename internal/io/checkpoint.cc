#include "tutti/internal/io/checkpoint.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <stdexcept>
#include <string_view>
#include <system_error>

#include "tutti/internal/io/files.h"

namespace tutti::io {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "checkpoint-";
constexpr std::string_view kSuffix = ".safetensors";

}  // namespace

fs::path checkpoint_path(const fs::path& folder, int64_t step) {
  std::string name = std::to_string(step);
  name.insert(0, 8 - std::min<size_t>(name.size(), 8), '0');
  return folder / name.insert(0, kPrefix).append(kSuffix);
}

std::map<int64_t, fs::path> list_checkpoints(const fs::path& folder) {
  std::error_code error, ignored;
  const fs::directory_iterator entries(folder, error);
  // A link that leads nowhere may be to a disk that is not mounted.
  if (error && (error != std::errc::no_such_file_or_directory || fs::is_symlink(folder, ignored)))
    throw std::system_error(error, "cannot read the folder of checkpoints " + folder.string());
  std::map<int64_t, fs::path> by_step;
  for (const fs::directory_entry& entry : entries) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(kPrefix)) continue;
    int64_t step = 0;
    const auto [rest, fault] = std::from_chars(&name[kPrefix.size()], &name[name.size()], step);
    if (fault == std::errc() && rest == kSuffix) by_step[step] = entry.path();
  }
  return by_step;
}

at::Tensor as_bytes(std::string_view text) {
  at::Tensor bytes = at::empty({std::ssize(text)}, at::kByte);
  std::ranges::copy(text, static_cast<char*>(bytes.data_ptr()));
  return bytes;
}

Checkpoint::Checkpoint(const fs::path& path) : file_(path, Checksum::kRequired) {
  tensors = file_.outline();
  for (const auto& [name, tensor] : tensors) names_[tensor.unsafeGetTensorImpl()] = {name, tensor};
  about_file(path, [&] {
    if (!tensors.contains(kCheckpointRecord)) throw std::runtime_error("it is no checkpoint");
    record = parse_json(bytes_of(read(take(kCheckpointRecord))));
  });
}

void Checkpoint::read_into(const at::Tensor& stored, const at::Tensor& target) const {
  if (stored.is_meta())
    return file_.read_into(names_.at(stored.unsafeGetTensorImpl()).first, target);
  target.detach().copy_(stored);
}

at::Tensor Checkpoint::read(const at::Tensor& stored) const {
  return stored.is_meta() ? file_.read(names_.at(stored.unsafeGetTensorImpl()).first) : stored;
}

at::Tensor Checkpoint::take(const std::string& name) {
  const auto item = tensors.extract(name);
  if (!item) throw std::runtime_error("it lacks '" + name + "'");
  return item.mapped();
}

}  // namespace tutti::io
