#include "tutti/asr/internal/data/batches.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <iterator>
#include <numeric>
#include <utility>

namespace tutti::asr::internal {
namespace {

// Lengths are blurred by up to this share before sorting, so that batch mates change.
constexpr double kJitter = 0.15;

std::vector<Batch> cut(const std::vector<double>& keys, const std::vector<int64_t>& lengths,
                       const BatchLimits& limits) {
  std::vector<int64_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](auto a, auto b) { return keys[a] < keys[b]; });
  std::vector<Batch> batches;
  int64_t longest = 0;
  for (const int64_t clip : order) {
    longest = std::max(longest, lengths[clip]);
    const int64_t rows = batches.empty() ? 0 : std::ssize(batches.back());
    if (rows == 0 || rows == limits.clips || (rows + 1) * longest > limits.padded_samples) {
      batches.emplace_back();
      longest = lengths[clip];
    }
    batches.back().push_back(clip);
  }
  return batches;
}

}  // namespace

std::vector<Batch> sorted_batches(const std::vector<int64_t>& lengths, const BatchLimits& limits) {
  return cut({lengths.begin(), lengths.end()}, lengths, limits);
}

std::vector<Batch> bucketed_batches(const std::vector<int64_t>& lengths, const BatchLimits& limits,
                                    std::mt19937_64& random) {
  std::uniform_real_distribution<double> blur(1 - kJitter, 1 + kJitter);
  std::vector<double> keys;
  for (const int64_t length : lengths) keys.push_back(length * blur(random));
  std::vector<Batch> batches = cut(keys, lengths, limits);
  for (Batch& batch : batches) {
    std::ranges::sort(batch, {}, [&](int64_t clip) { return std::pair(lengths[clip], clip); });
  }
  std::ranges::shuffle(batches, random);
  return batches;
}

Padded pad(const std::vector<at::Tensor>& rows, at::ScalarType type) {
  std::vector<int64_t> lengths;
  int64_t longest = 1;
  for (const at::Tensor& row : rows) {
    lengths.push_back(row.size(0));
    longest = std::max(longest, row.size(0));
  }
  const at::Tensor padded = at::empty({std::ssize(rows), longest}, type);
  if (!rows.empty()) std::memset(padded.data_ptr(), 0, padded.nbytes());
  // Not with operators, which would start a team of threads from each of the loader's.
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    const at::Tensor row = rows[i].contiguous();
    if (lengths[i] > 0) std::memcpy(padded[i].data_ptr(), row.const_data_ptr(), row.nbytes());
  }
  return {padded, at::tensor(lengths, at::kLong)};
}

}  // namespace tutti::asr::internal
