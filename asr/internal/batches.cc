#include "tutti/asr/internal/batches.h"

#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <numeric>
#include <random>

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

std::vector<int64_t> lengths_of(const std::vector<Clip>& clips) {
  std::vector<int64_t> lengths;
  for (const Clip& clip : clips) lengths.push_back(clip.wave.size(0));
  return lengths;
}

std::vector<Batch> sorted_batches(const std::vector<int64_t>& lengths, const BatchLimits& limits) {
  return cut({lengths.begin(), lengths.end()}, lengths, limits);
}

std::vector<Batch> bucketed_batches(const std::vector<int64_t>& lengths, const BatchLimits& limits,
                                    uint64_t seed, int64_t epoch) {
  std::seed_seq seeds{seed, seed >> 32U, static_cast<uint64_t>(epoch)};
  std::mt19937_64 random(seeds);
  std::uniform_real_distribution<double> blur(1 - kJitter, 1 + kJitter);
  std::vector<double> keys;
  for (const int64_t length : lengths) keys.push_back(length * blur(random));
  std::vector<Batch> batches = cut(keys, lengths, limits);
  std::ranges::shuffle(batches, random);
  return batches;
}

std::pair<at::Tensor, at::Tensor> pad(const std::vector<at::Tensor>& rows, at::ScalarType type) {
  std::vector<int64_t> lengths;
  int64_t longest = 1;
  for (const at::Tensor& row : rows) {
    lengths.push_back(row.size(0));
    longest = std::max(longest, row.size(0));
  }
  const at::Tensor padded = at::zeros({std::ssize(rows), longest}, type);
  for (int64_t i = 0; i < std::ssize(rows); ++i) padded[i].narrow(0, 0, lengths[i]).copy_(rows[i]);
  return {padded, at::tensor(lengths, at::kLong)};
}

std::pair<at::Tensor, at::Tensor> pad_waves(const std::vector<Clip>& clips, const Batch& batch) {
  std::vector<at::Tensor> waves;
  for (const int64_t clip : batch) waves.push_back(clips[clip].wave);
  return pad(waves, at::kFloat);
}

}  // namespace tutti::asr::internal
