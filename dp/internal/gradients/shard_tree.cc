#include "tutti/dp/internal/gradients/shard_tree.h"

#include <ATen/Functions.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {
namespace {

int64_t width_of(ShardRange node) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(node.end - node.begin)));
}

// In the memory of `here`. Two numbers have the same sum in either order.
Gradients add_pair(Gradients here, Gradients other) {
  if (here.empty()) return other;
  Gradients sums;
  Gradients terms;
  for (size_t i = 0; i < other.size(); ++i) {
    if (!here[i].defined()) {
      here[i] = std::move(other[i]);
    } else if (other[i].defined()) {
      sums.push_back(here[i]);
      terms.push_back(transport_internal::move_to(other[i], here[i].device()));
    }
  }
  if (sums.size() == 1) sums[0].add_(terms[0]);
  if (sums.size() > 1) at::_foreach_add_(sums, terms);
  return here;
}

}  // namespace

std::vector<ShardRange> largest_nodes(ShardRange range, int64_t shards) {
  const auto root = width_of({0, shards});
  std::vector<ShardRange> nodes;
  for (int64_t begin = range.begin; begin < range.end; begin = nodes.back().end) {
    // A node begins at a multiple of its width, and the last on a level is cut short.
    int64_t width = root;
    while (begin % width != 0 || std::min(begin + width, shards) > range.end) width /= 2;
    nodes.push_back({begin, std::min(begin + width, shards)});
  }
  return nodes;
}

// NOLINTNEXTLINE(misc-no-recursion): it is as deep as the tree.
Gradients add_in_tree(const NodeSums& sums, ShardRange node, int64_t towards) {
  if (const auto whole = sums.find(node); whole != sums.end()) return whole->second;
  const int64_t half = width_of(node) / 2;
  if (half == 0) return {};
  Gradients here = add_in_tree(sums, {node.begin, node.begin + half}, towards);
  Gradients other = add_in_tree(sums, {node.begin + half, node.end}, towards);
  if ((towards & half) != 0) here.swap(other);
  return add_pair(std::move(here), std::move(other));
}

Gradients add_in_ring(const NodeSums& sums, int64_t towards) {
  Gradients sum;
  for (const bool is_after : {true, false}) {
    for (const auto& [node, own] : sums) {
      if ((node.begin > towards) == is_after) sum = add_pair(own, std::move(sum));
    }
  }
  return sum;
}

void ShardTree::add(int64_t shard, c10::Device device, Gradients gradients) {
  ShardRange node{shard, shard + 1};
  std::unique_lock lock(mutex_);
  for (int64_t width = 1; width < shards_; width *= 2) {
    const int64_t begin = node.begin - node.begin % (2 * width);
    const ShardRange parent{begin, std::min(begin + 2 * width, shards_)};
    if (parent == node) continue;
    const auto sibling = sums_.find(begin == node.begin ? ShardRange{node.end, parent.end}
                                                        : ShardRange{begin, node.begin});
    if (sibling == sums_.end() || sibling->second.first != device) break;
    Gradients waiting = std::move(sums_.extract(sibling).mapped().second);
    lock.unlock();
    gradients = add_pair(std::move(gradients), std::move(waiting));
    node = parent;
    lock.lock();
  }
  sums_.try_emplace(node, device, std::move(gradients));
}

NodeSums ShardTree::take() {
  NodeSums all;
  for (auto& [node, sum] : std::exchange(sums_, {})) all[node] = std::move(sum.second);
  return all;
}

}  // namespace tutti::dp::internal
