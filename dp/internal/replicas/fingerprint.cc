#include "tutti/dp/internal/replicas/fingerprint.h"

#include <ATen/Functions.h>

#include <algorithm>

#include "tutti/internal/base/seeds.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {
namespace {

constexpr int64_t kRowWords = 256;
constexpr int64_t kRowBytes = 4 * kRowWords;

// A row's number is the sum of its 32-bit words times these, modulo 2^64.
at::Tensor odd_keys(c10::Device device) {
  std::vector<int64_t> keys;
  for (uint64_t word = 0; word < kRowWords; ++word)
    keys.push_back(static_cast<int64_t>(base_internal::mix_seed(word) | 1U));
  return transport_internal::move_to(at::tensor(keys), device);
}

}  // namespace

at::Tensor bytes_in_memory(const at::Tensor& tensor) {
  auto data = tensor.variable_data().resolve_conj().resolve_neg();
  if (!data.is_non_overlapping_and_dense()) data = data.contiguous();
  return data.as_strided({data.numel()}, {1}).view(at::kByte);
}

std::vector<at::Tensor> fingerprint(const std::vector<at::Tensor>& tensors, int64_t chunk_bytes) {
  if (tensors.empty()) return {};
  const auto keys = odd_keys(tensors[0].device());
  const auto padding = at::zeros({kRowBytes}, keys.options().dtype(at::kByte));
  int64_t total = 0;
  for (const auto& tensor : tensors) total += static_cast<int64_t>(tensor.nbytes());
  const int64_t most = std::min(chunk_bytes, std::max(total / 16, 16 * kRowBytes));
  const int64_t room = std::max<int64_t>(most / kRowBytes, 1) * kRowBytes;
  std::vector<at::Tensor> sums = {keys.narrow(0, 0, 0)};
  std::vector<at::Tensor> chunk;
  int64_t filled = 0;
  const auto hash_chunk = [&] {
    sums.push_back(at::cat(chunk).view(at::kInt).view({-1, kRowWords}).mul(keys).sum(1));
    chunk.clear();
    filled = 0;
  };

  std::vector<int64_t> rows;
  for (const auto& tensor : tensors) {
    const auto bytes = bytes_in_memory(tensor);
    rows.push_back((bytes.numel() + kRowBytes - 1) / kRowBytes);
    for (auto part : {bytes, padding.narrow(0, 0, rows.back() * kRowBytes - bytes.numel())}) {
      while (part.numel() > 0) {
        const int64_t taken = std::min(part.numel(), room - filled);
        chunk.push_back(part.narrow(0, 0, taken));
        part = part.slice(0, taken);
        filled += taken;
        if (filled == room) hash_chunk();
      }
    }
  }
  if (filled > 0) hash_chunk();
  return at::cat(sums).split_with_sizes(rows);
}

std::vector<bool> differ(const std::vector<at::Tensor>& a, const std::vector<at::Tensor>& b) {
  if (a.empty()) return {};
  const auto flags = at::cat(a).ne(at::cat(b)).cpu();
  const bool* row = flags.data_ptr<bool>();
  std::vector<bool> results;
  for (const auto& each : a) {
    results.push_back(std::find(row, row + each.numel(), true) != row + each.numel());
    row += each.numel();
  }
  return results;
}

}  // namespace tutti::dp::internal
