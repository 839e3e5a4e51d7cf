#include "tutti/kernels/row_random.h"

#include <ATen/ops/empty.h>

#include <vector>

#include "tutti/kernels/internal/row_keys.h"

namespace tutti::kernels {
namespace {

// SplitMix64's output for the `number`th step from `key`.
uint64_t derive(uint64_t key, uint64_t number) {
  uint64_t x = key + (number + 1) * 0x9E3779B97F4A7C15;
  x = (x ^ (x >> 30U)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27U)) * 0x94D049BB133111EB;
  return x ^ (x >> 31U);
}

struct Streams {
  std::vector<uint64_t> by_row;
  uint64_t draws = 0;
};

// The innermost last.
thread_local std::vector<Streams> scopes;

}  // namespace

RowRandom::RowRandom(uint64_t seed, int64_t step, const at::Tensor& rows) {
  TORCH_CHECK_VALUE(
      rows.defined() && rows.dim() == 1 && rows.is_cpu() && rows.scalar_type() == at::kLong,
      "RowRandom: rows must be int64 [B] on the CPU; pass dp::host(torch::arange(B))");
  Streams streams;
  const auto numbers = rows.accessor<int64_t, 1>();
  for (int64_t i = 0; i < numbers.size(0); ++i) {
    streams.by_row.push_back(derive(derive(derive(0, seed), step), numbers[i]));
  }
  scopes.push_back(std::move(streams));
}

RowRandom::~RowRandom() { scopes.pop_back(); }

bool internal::is_keyed_by_row() { return !scopes.empty(); }

std::vector<uint64_t> internal::draw_row_keys(int64_t rows) {
  std::vector<uint64_t> keys(rows);
  if (scopes.empty()) {
    const auto key = at::empty({}, at::kLong).random_().item<int64_t>();
    for (int64_t i = 0; i < rows; ++i) keys[i] = derive(key, i);
    return keys;
  }
  Streams& streams = scopes.back();
  TORCH_CHECK_VALUE(rows == std::ssize(streams.by_row), "RowRandom has ", streams.by_row.size(),
                    " row numbers, but a random layer got ", rows, " rows");
  for (int64_t i = 0; i < rows; ++i) keys[i] = derive(streams.by_row[i], streams.draws);
  ++streams.draws;
  return keys;
}

at::Tensor internal::row_uniform(int64_t rows, int64_t count, c10::Device device) {
  const at::Tensor values = at::empty({rows, count}, at::kFloat);
  float* out = values.data_ptr<float>();
  for (const uint64_t key : draw_row_keys(rows)) {
    for (int64_t i = 0; i < count; ++i)
      *out++ = static_cast<float>(derive(key, i) >> 40U) * 0x1p-24F;
  }
  return values.to(device, at::kFloat, /*non_blocking=*/!device.is_cpu());
}

}  // namespace tutti::kernels
