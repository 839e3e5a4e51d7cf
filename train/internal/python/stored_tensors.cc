#include "tutti/train/internal/python/stored_tensors.h"

#include <ATen/ops/empty.h>
#include <torch/csrc/export/pt2_archive_constants.h>

#include <algorithm>
#include <set>
#include <string_view>

#include "tutti/internal/base/require.h"
#include "tutti/internal/io/json.h"
#include "tutti/train/internal/python/schema.h"

namespace tutti::train::internal {
namespace {

using base_internal::require;

std::vector<int64_t> integers_of(const std::vector<schema::SymInt>& sizes) {
  std::vector<int64_t> integers;
  integers.reserve(sizes.size());
  for (const schema::SymInt& size : sizes) integers.push_back(size.get_as_int());
  return integers;
}

// In doubles, which do not overflow, and are exact up to any size that fits in a file.
double bytes_of(const StoredTensor& tensor) {
  auto bytes = static_cast<double>(c10::elementSize(tensor.type));
  for (const int64_t size : tensor.shape) bytes *= static_cast<double>(size);
  return bytes;
}

bool lies_in_record(const StoredTensor& tensor) {
  constexpr size_t kMostAxes = 16;
  if (tensor.shape.size() != tensor.strides.size() || tensor.shape.size() > kMostAxes ||
      tensor.offset < 0)
    return false;
  double end = static_cast<double>(tensor.offset) + 1;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    if (tensor.shape[axis] < 0 || tensor.strides[axis] < 0) return false;
    end += static_cast<double>(tensor.shape[axis] - 1) * static_cast<double>(tensor.strides[axis]);
  }
  return bytes_of(tensor) == 0 || end * static_cast<double>(c10::elementSize(tensor.type)) <=
                                      static_cast<double>(tensor.record_bytes);
}

void read_index(Archive& archive, std::string_view folder, const char* file,
                std::map<std::string, StoredTensor>& tensors) {
  const std::string path = std::string(folder) + file;
  require(archive.has(path), "it lacks '", path, "', so its weights are pickled or missing. ",
          "Write it with torch.export.save of PyTorch 2.10 or later");
  const auto index = io::parse_json(archive.text(path)).get<schema::PayloadConfig>();
  for (const auto& [name, payload] : index.get_config()) {
    const auto& meta = payload.get_tensor_meta();
    if (!meta || payload.get_use_pickle()) {
      throw std::invalid_argument("'" + name +
                                  "' is pickled, and Tutti unpickles nothing. Make it a plain "
                                  "torch.Tensor, with no subclass");
    }
    require_strided(meta->get_layout());
    const std::string record = std::string(folder) + payload.get_path_name();
    const StoredTensor& tensor = tensors[name] = {.record = record,
                                                  .record_bytes = archive.size_of(record),
                                                  .type = scalar_type_of(meta->get_dtype()),
                                                  .shape = integers_of(meta->get_sizes()),
                                                  .strides = integers_of(meta->get_strides()),
                                                  .offset = meta->get_storage_offset().get_as_int(),
                                                  .requires_grad = meta->get_requires_grad()};
    require(lies_in_record(tensor), "'", name, "' of shape ", c10::IntArrayRef(tensor.shape),
            " does not fit in its ", tensor.record_bytes, " bytes. The file is damaged, or the ",
            "model was exported without its weights");
  }
}

}  // namespace

std::map<std::string, StoredTensor> list_stored_tensors(Archive& archive) {
  namespace spec = torch::_export::archive_spec;
  require(!archive.has("byteorder") || archive.text("byteorder") == "little",
          "it was written on a big-endian machine");
  std::map<std::string, StoredTensor> tensors;
  read_index(archive, spec::WEIGHTS_DIR, "model_weights_config.json", tensors);
  read_index(archive, spec::CONSTANTS_DIR, "model_constants_config.json", tensors);

  std::set<StoredTensor> seen;
  std::map<std::string, double> trained;
  double total = 0;
  for (const auto& [name, tensor] : tensors) {
    if (!seen.insert(tensor).second) continue;
    total += bytes_of(tensor);
    if (tensor.requires_grad) trained[tensor.record] += bytes_of(tensor);
    require(trained[tensor.record] <= static_cast<double>(tensor.record_bytes), "'", name,
            "' shares only a part or a view of its memory. Tie weights by using one Parameter");
  }
  require(total <= static_cast<double>(archive.most_bytes()),
          "its tensors would take more than 16 times its size");
  return tensors;
}

std::vector<at::Tensor> read_stored_tensors(Archive& archive,
                                            std::span<const StoredTensor> tensors) {
  std::map<std::string, at::Storage> records;
  std::vector<at::Tensor> values;
  for (const StoredTensor& tensor : tensors) {
    at::Storage& record = records[tensor.record];
    if (!record) {
      record = at::empty({tensor.record_bytes}, at::kByte).storage();
      archive.read(tensor.record, record.mutable_data(), tensor.record_bytes);
    }
    values.push_back(bytes_of(tensor) == 0
                         ? at::empty(tensor.shape, tensor.type)
                         : at::empty({0}, tensor.type)
                               .set_(record, tensor.offset, tensor.shape, tensor.strides));
  }
  return values;
}

}  // namespace tutti::train::internal
