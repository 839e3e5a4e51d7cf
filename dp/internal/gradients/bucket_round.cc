#include "tutti/dp/internal/gradients/bucket_round.h"

#include <ATen/Functions.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {
namespace {

// Where nothing travels, small buckets are added while they are in the cache, and by many threads.
constexpr int64_t kHostBucketBytes = 64 << 10;

}  // namespace

BucketRound::BucketRound(const Flow& flow, bool overlaps)
    : flow_(flow),
      ranks_(flow.ranks),
      overlaps_(overlaps),
      travels_(gradients_travel(flow.replicas, ranks_)),
      shards_(static_cast<int64_t>(flow.replicas.size())),
      own_{0, shards_},
      members_(flow.replicas.size()),
      used_(flow.targets.size()),
      sums_(used_.size()) {
  if (ranks_.shards().are_fixed()) {
    shards_ = ranks_.shards().count();
    own_ = ranks_.shards().of_rank(ranks_.rank());
  }
  const bool stays_on_host = !travels_ && flow.replicas.master_device().is_cpu();
  buckets_ =
      make_buckets(flow.targets, stays_on_host ? kHostBucketBytes : flow.replicas.bucket_bytes());
  for (size_t pass = 0; pass < flow.most_passes; ++pass) {
    const size_t members =
        std::ranges::count_if(flow.passes, [&](size_t passes) { return passes > pass; });
    for (size_t bucket = 0; bucket < buckets_.size(); ++bucket)
      transfers_.emplace_back(shards_).missing = members;
  }
  for (size_t replica = 0; replica < flow.passes.size(); ++replica)
    members_[replica].to_come = flow.passes[replica] * buckets_.size();
}

// The side streams must be done with the flat tensors before their memory is used again.
BucketRound::~BucketRound() {
  try {
    if (!under_way_.empty()) flow_.replicas.device_group().join();
  } catch (const std::exception& error) {
    TORCH_WARN("Tutti could not wait for its side streams: ", error.what());
  }
}

std::optional<Owner> BucketRound::owner_of(size_t target) const {
  return flow_.owners.empty() ? std::nullopt : flow_.owners[target];
}

c10::Device BucketRound::home_of(size_t target) const {
  const auto owner = owner_of(target);
  return owner && owner->replica > 0 ? flow_.replicas.placement().devices[owner->replica]
                                     : flow_.targets[target].device();
}

// Between ranks everything passes through the device that has the connection.
std::vector<BucketRound::Part> BucketRound::divide(const Bucket& bucket) const {
  std::vector<Part> parts;
  for (const size_t index : bucket.members) {
    const auto owner = owner_of(index);
    const auto rank = owner ? std::optional(owner->rank) : std::nullopt;
    const auto device = ranks_.is_alone() ? home_of(index) : ranks_.device();
    const auto is_its = [&](const Part& part) {
      return part.rank == rank && part.bucket.device == device;
    };
    if (std::ranges::none_of(parts, is_its))
      parts.push_back(
          {{.members = {}, .dtype = type_of_sum(bucket.dtype), .device = device}, rank});
    Bucket& part = std::ranges::find_if(parts, is_its)->bucket;
    part.members.push_back(index);
    part.numel += flow_.targets[index].numel();
  }
  return parts;
}

void BucketRound::deposit(size_t replica, size_t pass, size_t bucket, Gradients& gradients) {
  const at::NoGradGuard no_grad;
  const base_internal::NoAutocast no_autocast;
  Gradients own;
  std::vector<size_t> given;
  for (const size_t index : buckets_[bucket].members) {
    own.push_back(is_dense(gradients[index]) ? std::exchange(gradients[index], {}) : at::Tensor());
    if (own.back().defined()) given.push_back(index);
  }
  const size_t index = pass * buckets_.size() + bucket;
  Transfer& transfer = transfers_[index];
  transfer.tree.add(own_.begin + static_cast<int64_t>(replica),
                    flow_.replicas.placement().devices[replica], std::move(own));

  const std::lock_guard lock(mutex_);
  for (const size_t target : given) used_[target] = true;
  if (!given.empty()) ++members_[transfer.givers.emplace_back(replica)].waiting;
  --members_[replica].to_come;
  if (--transfer.missing == 0 && overlaps_) launch_complete(index);
}

bool BucketRound::is_ahead(size_t replica) const {
  const auto has_room = [](const Member& member) { return member.waiting < 2; };
  return !has_room(members_[replica]) && std::ranges::any_of(members_, [&](const Member& each) {
    return each.to_come > 0 && has_room(each);
  });
}

// Ranks must send their buckets in one order. Devices need only keep that of the passes.
void BucketRound::launch_complete(size_t index) {
  const size_t step = ranks_.is_alone() ? buckets_.size() : 1;
  if (index >= step && !transfers_[index - step].has_left) return;
  if (!ranks_.start_overlap(/*wait=*/!flow_.owners.empty())) return;
  for (; index < transfers_.size() && transfers_[index].missing == 0; index += step) launch(index);
}

void BucketRound::flush() {
  const at::NoGradGuard no_grad;
  const base_internal::NoAutocast no_autocast;
  for (size_t index = 0; index < transfers_.size(); ++index) {
    if (!transfers_[index].has_left) launch(index);
  }
}

void BucketRound::launch(size_t index) {
  if (!flow_.owners.empty()) collect();
  Transfer& transfer = transfers_[index];
  const Bucket& bucket = buckets_[index % buckets_.size()];
  for (const size_t replica : std::exchange(transfer.givers, {})) --members_[replica].waiting;
  transfer.has_left = true;
  if (!travels_) {
    Gradients sums = add_in_tree(transfer.tree.take(), own_);
    for (size_t i = 0; i < sums.size(); ++i) {
      const size_t target = bucket.members[i];
      sums_[target] = transport_internal::move_to(sums[i], home_of(target));
    }
    return;
  }
  auto parts = divide(bucket);
  pack_parts(parts, bucket, transfer.tree.take());
  const auto side_streams = flow_.replicas.device_group().fork();
  for (Part& part : parts) send(under_way_.emplace_back(std::move(part)), index);
}

void BucketRound::pack_parts(std::vector<Part>& parts, const Bucket& bucket, NodeSums sums) const {
  Gradients by_target(flow_.targets.size());
  for (auto& [node, sum] : sums) {
    for (size_t i = 0; i < sum.size(); ++i) by_target[bucket.members[i]] = std::move(sum[i]);
    for (Part& part : parts) {
      const auto& members = part.bucket.members;
      const auto some =
          std::ranges::find_if(members, [&](size_t index) { return by_target[index].defined(); });
      if (some == members.end()) continue;
      part.flats[node] = {pack(part.bucket, by_target, flow_.targets, by_target[*some].device())};
    }
  }
}

void BucketRound::send(Part& part, size_t bucket) {
  const auto& devices = flow_.replicas.placement().devices;
  const auto& distinct = flow_.replicas.device_group().devices();
  const bool is_fixed = ranks_.shards().are_fixed();
  // A tree that always ended on the master would send it one sum for each level.
  const bool rotates = is_fixed && flow_.owners.empty() && distinct.size() > 2;
  const auto root =
      std::ranges::find(devices, rotates ? distinct[bucket % distinct.size()] : part.bucket.device);
  const int64_t towards = own_.begin + (root == devices.end() ? 0 : root - devices.begin());

  std::vector<Gradients> sums;
  if (!is_fixed) sums.push_back(add_in_ring(part.flats, towards));
  for (const ShardRange node : is_fixed ? largest_nodes(own_, shards_) : std::vector<ShardRange>())
    sums.push_back(add_in_tree(part.flats, node, towards));
  sums.resize(std::max<size_t>(sums.size(), 1));
  if (ranks_.is_alone()) {
    if (!sums[0].empty()) part.sum = transport_internal::move_to(sums[0][0], part.bucket.device);
    return;
  }
  const auto options = at::TensorOptions(part.bucket.device).dtype(part.bucket.dtype);
  std::vector<at::Tensor> terms;
  for (const Gradients& sum : sums) {
    terms.push_back(sum.empty() ? neutral(part.bucket.numel, options)
                                : transport_internal::move_to(sum[0], part.bucket.device));
  }
  part.over_ranks.emplace(ranks_, std::move(terms), part.rank, flow_.replicas.bucket_bytes());
}

// Waits for the buckets that have left, and keeps only their sums.
void BucketRound::collect() {
  if (under_way_.empty()) return;
  const at::NoGradGuard no_grad;
  const DeviceGroup& group = flow_.replicas.device_group();
  if (!ranks_.is_alone()) {
    const auto side_streams = group.fork();
    for (Part& part : under_way_) part.over_ranks->gather();
    for (Part& part : under_way_) part.sum = part.over_ranks->wait();
  }
  group.join();
  for (Part& part : under_way_) {
    if (part.sum.defined()) keep(part);
    part.flats.clear();
  }
  // What was allocated on the side streams has now been read on the current ones.
  std::ignore = group.fork();
  under_way_.clear();
}

void BucketRound::keep(const Part& part) {
  const auto& members = part.bucket.members;
  if (part.rank && *part.rank != ranks_.rank()) {
    for (const size_t index : members) sums_[index] = kept_elsewhere(flow_.targets[index]);
    return;
  }
  // A view would keep the memory of members that go on to other devices, or that of a side stream.
  // Its alignment would also depend on the placement, and so would the rounding of its norm.
  const bool stays =
      !ranks_.shards().are_fixed() &&
      std::ranges::any_of(part.flats, [&](auto& own) { return own.second[0].is_same(part.sum); }) &&
      std::ranges::all_of(members, [&](size_t i) { return home_of(i) == part.sum.device(); });
  int64_t offset = 0;
  for (const size_t index : members) {
    const auto& target = flow_.targets[index];
    auto sum = transport_internal::move_to(
        part.sum.narrow(0, offset, target.numel()).view(target.sizes()), home_of(index));
    offset += target.numel();
    if (stays && !sums_[index].defined() && target.is_contiguous()) {
      sums_[index] = sum.variable_data();
    } else {
      accumulate_into(sums_[index], std::move(sum), target);
    }
  }
}

Gradients BucketRound::finish() {
  flush();
  collect();
  return std::move(sums_);
}

}  // namespace tutti::dp::internal
