#include "tutti/dp/internal/gradients/tree_reducer.h"

#include <ATen/Functions.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <string>
#include <utility>

#include "tutti/dp/internal/gradients/scale.h"
#include "tutti/dp/internal/gradients/shard_tree.h"
#include "tutti/dp/internal/workers/refusal.h"
#include "tutti/internal/base/no_autocast.h"

namespace tutti::dp::internal {
namespace {

class TreeReducer final : public Reducer {
 public:
  TreeReducer(const ReducerSetup& setup, Sums& sums)
      : Reducer(setup.replicas, sums),
        peers_(setup.peers),
        shards_(setup.shards),
        own_(range_of(peers_ ? peers_->group().rank() : 0)),
        has_batch_(!setup.passes.empty()),
        tree_(shards_, replicas_.bucket_bytes()) {
    for (int64_t shard = own_.begin; shard < own_.end && has_batch_; ++shard) {
      if (setup.passes[shard - own_.begin] == 0) tree_.add({shard, shard + 1}, {});
    }
  }

  void end_pass(size_t replica) override {
    Gradients own = std::exchange(sums_.gradients[replica], {});
    for (size_t i = 0; i < own.size(); ++i) {
      if (!own[i].defined() || is_dense(own[i])) continue;
      const auto& name = replicas_.inventory(0).parameters.names[i];
      refuse_under_shards("the sparse gradient of '" + name + "'", "Make it dense");
    }
    const at::NoGradGuard no_grad;
    const int64_t shard = own_.begin + static_cast<int64_t>(replica);
    tree_.add({shard, shard + 1}, std::move(own));
  }

  void add_sums_to(Gradients& totals) override {
    const at::NoGradGuard no_grad;
    const base_internal::NoAutocast no_autocast;
    const auto& parameters = replicas_.parameters(0);
    for (auto& [node, sum] : tree_.sums())
      sum = move_all(sum, replicas_.master_device(), replicas_.bucket_bytes());
    Gradients sums = peers_ ? finish_with_ranks() : std::move(tree_.sums().begin()->second);
    totals.resize(parameters.size());
    for (size_t i = 0; i < sums.size(); ++i)
      accumulate_into(totals[i], std::move(sums[i]), parameters[i]);
  }

 private:
  // A sum that one rank has, and for each parameter whether it has a gradient.
  struct Node {
    int rank;
    ShardRange range;
    std::string present;
  };

  ShardRange range_of(int rank) const {
    return shards_of_rank(shards_, rank, peers_ ? peers_->group().size() : 1);
  }

  Gradients mean_gradients() override {
    Gradients means = std::move(sums_.reduced);
    means.resize(replicas_.parameters(0).size());
    if (has_batch_) add_sums_to(means);
    Scale(sums_.divisor()).apply(means);
    return means;
  }

  std::vector<Node> nodes_of_all_ranks() {
    const size_t count = replicas_.parameters(0).size();
    std::string own;
    for (const auto& [range, sum] : tree_.sums()) {
      for (size_t i = 0; i < count; ++i) own += i < sum.size() && sum[i].defined() ? '+' : '-';
    }
    const auto all = peers_->control().all_gather("the sums of the shards", own);
    std::vector<Node> nodes;
    for (int rank = 0; rank < std::ssize(all); ++rank) {
      size_t place = 0;
      for (const ShardRange range : largest_nodes(range_of(rank), shards_))
        nodes.push_back({rank, range, all[rank].substr(count * place++, count)});
    }
    return nodes;
  }

  // The node's part of `bucket`, on every rank.
  Gradients receive(const Node& node, Bucket bucket) {
    const auto& parameters = replicas_.parameters(0);
    std::erase_if(bucket.members, [&](size_t index) { return node.present[index] == '-'; });
    if (bucket.members.empty()) return {};
    at::Tensor flat;
    if (node.rank == peers_->group().rank()) {
      Gradients& own = tree_.sums()[node.range];
      flat = pack(bucket, own, parameters, bucket.device);
      for (const size_t index : bucket.members) own[index].reset();
    } else {
      int64_t numel = 0;
      for (const size_t index : bucket.members) numel += parameters[index].numel();
      flat = at::empty({numel}, at::TensorOptions(bucket.device).dtype(type_of_sum(bucket.dtype)));
    }
    peers_->control().logged("the sum of gradients", peers_->bulk().broadcast(flat, node.rank));
    Gradients parts(parameters.size());
    unpack(bucket, flat, parameters, parts);
    return parts;
  }

  Gradients finish_with_ranks() {
    const auto nodes = nodes_of_all_ranks();
    Gradients sums(replicas_.parameters(0).size());
    for (const Bucket& bucket : make_buckets(replicas_.parameters(0), replicas_.bucket_bytes())) {
      ShardTree whole(shards_, replicas_.bucket_bytes());
      for (const Node& node : nodes) whole.add(node.range, receive(node, bucket));
      Gradients& parts = whole.sums().begin()->second;
      for (size_t i = 0; i < parts.size(); ++i) {
        if (parts[i].defined()) sums[i] = std::move(parts[i]);
      }
    }
    return sums;
  }

  Peers* const peers_;
  const int64_t shards_;
  const ShardRange own_;
  // Otherwise it ends a window, whose batches have been added up one by one.
  const bool has_batch_;
  ShardTree tree_;
};

}  // namespace

std::unique_ptr<Reducer> make_tree_reducer(const ReducerSetup& setup, Sums& sums) {
  return std::make_unique<TreeReducer>(setup, sums);
}

}  // namespace tutti::dp::internal
