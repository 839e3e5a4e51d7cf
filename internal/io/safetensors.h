#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <map>
#include <memory>
#include <string>

// The safetensors format, for dense tensors of real, complex, integer and boolean types.
namespace tutti::io {

using NamedTensors = std::map<std::string, at::Tensor>;

// Whether a file must have the checksum that write_safetensors puts in its metadata.
enum class Checksum { kIfPresent, kRequired };

// Writes tensors from any device, atomically. Equal tensors give equal bytes. Throws
// std::invalid_argument for a type that the format lacks, std::runtime_error if writing fails.
void write_safetensors(const std::filesystem::path& path, const NamedTensors& tensors);

// Reads into CPU tensors, which never take more memory than the file's size. The header may have
// up to 16 MiB and a tensor up to 16 axes. Throws std::runtime_error with the path and the fault.
NamedTensors read_safetensors(const std::filesystem::path& path,
                              Checksum checksum = Checksum::kIfPresent);

// The same for a file that is too large to hold: it reads one tensor at a time. Copies share
// the open file. Thread-safe.
class SafetensorsFile {
 public:
  // Reads the header, and all tensors in turn if there is a checksum.
  explicit SafetensorsFile(std::filesystem::path path);

  // Their types and shapes, as meta tensors.
  NamedTensors outline() const;
  at::Tensor read(const std::string& name) const;

 private:
  struct Opened;

  std::shared_ptr<Opened> opened_;
};

}  // namespace tutti::io
