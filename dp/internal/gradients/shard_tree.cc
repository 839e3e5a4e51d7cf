#include "tutti/dp/internal/gradients/shard_tree.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "tutti/dp/internal/tensors/buckets.h"

namespace tutti::dp::internal {

ShardRange shards_of_rank(int64_t shards, int rank, int ranks) {
  const auto start = [&](int64_t of) {
    return of * (shards / ranks) + std::min(of, shards % ranks);
  };
  return {start(rank), start(rank + 1)};
}

std::vector<ShardRange> largest_nodes(ShardRange range, int64_t shards) {
  const auto root = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(shards)));
  std::vector<ShardRange> nodes;
  for (int64_t begin = range.begin; begin < range.end; begin = nodes.back().end) {
    // A node begins at a multiple of its width, and the last on a level is cut short.
    int64_t width = root;
    while (begin % width != 0 || std::min(begin + width, shards) > range.end) width /= 2;
    nodes.push_back({begin, std::min(begin + width, shards)});
  }
  return nodes;
}

void ShardTree::add(ShardRange node, Gradients gradients) {
  auto width = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(node.end - node.begin)));
  std::unique_lock lock(mutex_);
  for (; width < shards_; width *= 2) {
    const int64_t begin = node.begin - node.begin % (2 * width);
    const ShardRange parent{begin, std::min(begin + 2 * width, shards_)};
    if (parent == node) continue;
    const bool is_left = begin == node.begin;
    auto sibling =
        sums_.extract(is_left ? ShardRange{node.end, parent.end} : ShardRange{begin, node.begin});
    if (sibling.empty()) break;
    lock.unlock();
    if (!is_left) gradients.swap(sibling.mapped());
    merge(gradients, std::move(sibling.mapped()));
    node = parent;
    lock.lock();
  }
  sums_[node] = std::move(gradients);
}

void ShardTree::merge(Gradients& left, Gradients right) const {
  const auto some = std::ranges::find_if(left, &at::Tensor::defined);
  if (some == left.end()) return left.swap(right);
  right = move_all(right, some->device(), bucket_bytes_);
  for (size_t i = 0; i < right.size(); ++i) {
    if (right[i].defined()) left[i] = left[i].defined() ? left[i].add_(right[i]) : right[i];
    right[i].reset();
  }
}

}  // namespace tutti::dp::internal
