#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

// The safetensors format, for dense tensors of real, complex, integer and boolean types.
namespace tutti::io {

using NamedTensors = std::map<std::string, at::Tensor>;

// Whether a file must have the checksum that write_safetensors puts in its metadata.
enum class Checksum { kIfPresent, kRequired };

// Writes tensors from any device, atomically. Equal tensors give equal bytes. Throws
// std::invalid_argument for a type that the format lacks, std::runtime_error if writing fails.
void write_safetensors(const std::filesystem::path& path, const NamedTensors& tensors);

// The same for tensors that are not all at hand: their bytes come in the order of their names.
class SafetensorsWriter {
 public:
  // `outline` gives only the types and shapes.
  SafetensorsWriter(const std::filesystem::path& path, const NamedTensors& outline);
  ~SafetensorsWriter();

  // The next bytes of the tensor `name`. Call it at least once for each.
  void append(const std::string& name, std::string_view bytes);
  // Only now does the file appear.
  void finish();

 private:
  struct Parts;

  std::unique_ptr<Parts> parts_;
};

// Views of a few MB at most, which together have the tensor's values in order. There is at least
// one, and they depend only on its type and shape.
std::vector<at::Tensor> pieces_of(const at::Tensor& tensor);

// A tensor on the CPU whose memory has the values in order, and that memory.
at::Tensor on_host(const at::Tensor& tensor);
std::string_view bytes_of(const at::Tensor& on_host);

// Reads into CPU tensors, which never take more memory than the file's size. The header may have
// up to 16 MiB and a tensor up to 16 axes. Throws std::runtime_error with the path and the fault.
NamedTensors read_safetensors(const std::filesystem::path& path);

// The same for a file that is too large to hold: it reads one tensor at a time. Copies share
// the open file. Thread-safe.
class SafetensorsFile {
 public:
  // Reads the header, and all tensors in turn if there is a checksum.
  explicit SafetensorsFile(std::filesystem::path path, Checksum checksum = Checksum::kIfPresent);

  // Their types and shapes, as meta tensors.
  NamedTensors outline() const;
  at::Tensor read(const std::string& name) const;
  // Piece by piece, into a tensor of that shape with any type, device and strides.
  void read_into(const std::string& name, const at::Tensor& target) const;

 private:
  struct Opened;

  std::shared_ptr<Opened> opened_;
};

}  // namespace tutti::io
