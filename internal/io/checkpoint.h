#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "tutti/internal/io/json.h"
#include "tutti/internal/io/safetensors.h"

// A checkpoint is one safetensors file, checkpoint-<step>.safetensors. Every function here throws
// std::runtime_error with the path and the cause.
namespace tutti::io {

// A tensor of bytes, so that the checksum covers it.
inline constexpr const char* kCheckpointRecord = "record.json";

std::filesystem::path checkpoint_path(const std::filesystem::path& folder, int64_t step);

// The folder's checkpoints by step. It need not exist, but must be readable if it does.
std::map<int64_t, std::filesystem::path> list_checkpoints(const std::filesystem::path& folder);

at::Tensor as_bytes(std::string_view text);

// An open checkpoint, whose tensors are read when they are needed.
class Checkpoint {
 public:
  // Refuses a file that is truncated or altered.
  explicit Checkpoint(const std::filesystem::path& path);

  // For one of `tensors`, under whatever name it has by now.
  void read_into(const at::Tensor& stored, const at::Tensor& target) const;
  at::Tensor read(const at::Tensor& stored) const;

  // Removes a tensor from `tensors`. The error has no path.
  at::Tensor take(const std::string& name);

  Json record;
  // Meta tensors stand for the file's. Any other is its own value.
  NamedTensors tensors;

 private:
  SafetensorsFile file_;
  // The file's names, and what keeps the keys alive.
  std::map<const void*, std::pair<std::string, at::Tensor>> names_;
};

}  // namespace tutti::io
