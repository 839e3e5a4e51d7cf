#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "tutti/train/internal/python/archive.h"

// The weights and constants of an exported program: raw records, and an index of each kind.
namespace tutti::train::internal {

// It lies within its record.
struct StoredTensor {
  auto operator<=>(const StoredTensor&) const = default;

  std::string record;
  int64_t record_bytes = 0;
  c10::ScalarType type = c10::kFloat;
  std::vector<int64_t> shape, strides;
  int64_t offset = 0;
  bool requires_grad = false;
};

// By their Python names. This checks every size, and reads no values.
std::map<std::string, StoredTensor> list_stored_tensors(Archive& archive);

std::vector<at::Tensor> read_stored_tensors(Archive& archive,
                                            std::span<const StoredTensor> tensors);

}  // namespace tutti::train::internal
