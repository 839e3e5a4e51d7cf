#include "tutti/dp/internal/gradients/rank_sum.h"

#include <ATen/Functions.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "tutti/dp/internal/tensors/buckets.h"

namespace tutti::dp::internal {
namespace {

constexpr size_t kMostBucketsHeld = 4;

}  // namespace

RankSum::RankSum(Ranks& ranks, std::vector<at::Tensor> terms, std::optional<int> root,
                 int64_t bucket_bytes)
    : ranks_(ranks),
      terms_(std::move(terms)),
      root_(root),
      goes_straight_(
          root &&
          std::cmp_less_equal(terms_[0].nbytes() * ranks.size() / kMostBucketsHeld, bucket_bytes)),
      sum_(terms_[0]) {
  if (ranks.shards().are_fixed()) {
    scatter();
  } else {
    const auto flat = as_real(sum_);
    waits_.push_back(root ? ranks.bulk().reduce_to(flat, *root) : ranks.bulk().reduce(flat));
  }
}

std::vector<int64_t> RankSum::slices() const {
  if (goes_straight_) {
    std::vector<int64_t> sizes(ranks_.size());
    sizes[root_.value_or(0)] = sum_.numel();
    return sizes;
  }
  const int64_t width = (sum_.numel() + ranks_.size() - 1) / ranks_.size();
  std::vector<int64_t> sizes;
  for (int rank = 0; rank < ranks_.size(); ++rank)
    sizes.push_back(std::clamp<int64_t>(sum_.numel() - rank * width, 0, width));
  return sizes;
}

// All ranks' first nodes travel together, then their second ones, and so on.
void RankSum::scatter() {
  const Shards& shards = ranks_.shards();
  const auto to = slices();
  std::vector<std::vector<ShardRange>> nodes;
  for (int rank = 0; rank < ranks_.size(); ++rank)
    nodes.push_back(largest_nodes(shards.of_rank(rank), shards.count()));
  const size_t turns = std::ranges::max(nodes, {}, std::ranges::size).size();
  for (size_t turn = 0; turn < turns; ++turn) {
    std::vector<int64_t> from;
    for (const auto& own : nodes) from.push_back(turn < own.size() ? to[ranks_.rank()] : 0);
    const auto received = sum_.new_empty({std::reduce(from.begin(), from.end())});
    const auto parts = received.split_with_sizes(from);
    for (size_t rank = 0; rank < nodes.size(); ++rank) {
      if (turn < nodes[rank].size()) received_[nodes[rank][turn]] = {parts[rank]};
    }
    waits_.push_back(turn < nodes[ranks_.rank()].size()
                         ? ranks_.bulk().all_to_all(received, from, terms_[turn], to)
                         : ranks_.bulk().all_to_all(received, from, sum_.narrow(0, 0, 0),
                                                    std::vector<int64_t>(to.size())));
  }
}

void RankSum::gather() {
  if (!ranks_.shards().are_fixed()) return;
  wait_for_transfers();
  const auto own = add_in_tree(std::exchange(received_, {}), {0, ranks_.shards().count()})[0];
  const auto sizes = slices();
  if (goes_straight_) {
    sum_ = own;
    return;
  }
  if (root_) {
    std::vector<int64_t> to(sizes.size());
    const bool receives = *root_ == ranks_.rank();
    const auto from = receives ? sizes : to;
    to[*root_] = own.numel();
    waits_.push_back(
        ranks_.bulk().all_to_all(receives ? sum_ : sum_.narrow(0, 0, 0), from, own, to));
    return;
  }
  const auto all = own.new_empty({sizes[0] * ranks_.size()});
  sum_ = all.narrow(0, 0, sum_.numel());
  const int64_t missing = sizes[0] - own.numel();
  waits_.push_back(
      ranks_.bulk().all_gather(all, missing == 0 ? own : at::cat({own, own.new_zeros({missing})})));
}

at::Tensor RankSum::wait() {
  wait_for_transfers();
  return sum_;
}

void RankSum::wait_for_transfers() {
  for (const auto& transfer : std::exchange(waits_, {}))
    ranks_.control().logged("the sum of gradients", transfer);
}

}  // namespace tutti::dp::internal
