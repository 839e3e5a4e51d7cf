#include "tutti/internal/ops/row_keys.h"

#include <ATen/ops/empty.h>

#include <vector>

#include "tutti/internal/base/row_streams.h"
#include "tutti/internal/base/seeds.h"

namespace tutti::ops {

using base_internal::row_streams;

void push_row_seeds(std::vector<uint64_t> seeds) { row_streams.push_back({std::move(seeds)}); }

void pop_row_seeds() { row_streams.pop_back(); }

bool is_keyed_by_row() { return !row_streams.empty(); }

std::vector<uint64_t> draw_row_keys(int64_t rows) {
  std::vector<uint64_t> keys(rows);
  if (row_streams.empty()) {
    if (base_internal::rows_draw_alike) return keys;
    const auto key = at::empty({}, at::kLong).random_().item<int64_t>();
    for (int64_t i = 0; i < rows; ++i) keys[i] = base_internal::derive_seed(key, i);
    return keys;
  }
  auto& streams = row_streams.back();
  TORCH_CHECK_VALUE(rows == std::ssize(streams.by_row), "RowRandom has ", streams.by_row.size(),
                    " row numbers, but a random layer got ", rows, " rows");
  for (int64_t i = 0; i < rows; ++i)
    keys[i] = base_internal::derive_seed(streams.by_row[i], streams.draws);
  ++streams.draws;
  return keys;
}

at::Tensor row_uniform(int64_t rows, int64_t count, c10::Device device) {
  const at::Tensor values = at::empty({rows, count}, at::kFloat);
  float* out = values.data_ptr<float>();
  for (const uint64_t key : draw_row_keys(rows)) {
    for (int64_t i = 0; i < count; ++i)
      *out++ = static_cast<float>(base_internal::derive_seed(key, i) >> 40U) * 0x1p-24F;
  }
  return values.to(device, at::kFloat, /*non_blocking=*/!device.is_cpu());
}

}  // namespace tutti::ops
