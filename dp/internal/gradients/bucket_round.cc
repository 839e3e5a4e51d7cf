#include "tutti/dp/internal/gradients/bucket_round.h"

#include <ATen/Functions.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <utility>

#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {

BucketRound::BucketRound(const ReducerSetup& setup, bool overlaps)
    : replicas_(setup.replicas),
      peers_(setup.peers),
      owners_(setup.owners),
      overlaps_(overlaps),
      members_(replicas_.size()),
      used_(replicas_.parameters(0).size()),
      sums_(used_.size()) {
  auto trainable = replicas_.parameters(0);
  for (auto& parameter : trainable) {
    if (!parameter.requires_grad()) parameter.reset();
  }
  buckets_ = make_buckets(trainable, replicas_.bucket_bytes());
  for (auto& bucket : buckets_) {
    bucket.dtype = type_of_sum(bucket.dtype);
    parts_.push_back(divide(bucket));
  }
  for (size_t pass = 0; pass < setup.most_passes; ++pass) {
    const size_t members =
        std::ranges::count_if(setup.passes, [&](size_t passes) { return passes > pass; });
    for (const auto& parts : parts_) {
      transfers_.push_back(
          {.flats = {parts.size(), std::vector<at::Tensor>(replicas_.size())}, .missing = members});
    }
  }
  for (size_t replica = 0; replica < setup.passes.size(); ++replica)
    members_[replica].to_come = setup.passes[replica] * buckets_.size();
}

// The side streams must be done with the flat tensors before their memory is used again.
BucketRound::~BucketRound() {
  try {
    replicas_.device_group().join();
  } catch (const std::exception& error) {
    TORCH_WARN("Tutti could not wait for its side streams: ", error.what());
  }
}

c10::Device BucketRound::home_of(size_t parameter) const {
  const auto owner = owners_.empty() ? std::nullopt : owners_[parameter];
  return owner && owner->replica > 0 ? replicas_.placement().devices[owner->replica]
                                     : replicas_.parameters(0)[parameter].device();
}

// Between ranks everything passes through the master's device, which has the connection.
std::vector<BucketRound::Part> BucketRound::divide(const Bucket& bucket) const {
  std::vector<Part> parts;
  for (const size_t index : bucket.members) {
    const auto owner = owners_.empty() ? std::nullopt : owners_[index];
    const auto rank = owner && peers_ ? std::optional(owner->rank) : std::nullopt;
    const size_t device = owner && !peers_ ? replicas_.device_group().index_of(home_of(index)) : 0;
    auto part = std::ranges::find_if(
        parts, [&](const Part& each) { return each.rank == rank && each.device == device; });
    if (part == parts.end()) {
      part = parts.insert(
          part, {{.members = {}, .dtype = bucket.dtype, .device = bucket.device}, rank, device});
    }
    part->bucket.members.push_back(index);
    part->bucket.numel += replicas_.parameters(0)[index].numel();
  }
  return parts;
}

void BucketRound::deposit(size_t replica, size_t pass, size_t bucket, Gradients& gradients) {
  const at::NoGradGuard no_grad;
  const base_internal::NoAutocast no_autocast;
  const auto& parameters = replicas_.parameters(replica);
  const auto is_there = [&](size_t index) { return is_dense(gradients[index]); };
  std::vector<at::Tensor> flats;
  for (const Part& part : parts_[bucket]) {
    const auto& members = part.bucket.members;
    flats.push_back(std::ranges::any_of(members, is_there)
                        ? pack(part.bucket, gradients, parameters, parameters[members[0]].device())
                        : at::Tensor());
  }

  const std::lock_guard lock(mutex_);
  for (const size_t index : buckets_[bucket].members) {
    if (!is_there(index)) continue;
    used_[index] = true;
    gradients[index].reset();
  }
  if (std::ranges::any_of(flats, &at::Tensor::defined)) ++members_[replica].waiting;
  --members_[replica].to_come;
  const size_t index = pass * buckets_.size() + bucket;
  for (size_t part = 0; part < flats.size(); ++part)
    transfers_[index].flats[part][replica] = std::move(flats[part]);
  if (--transfers_[index].missing == 0 && overlaps_) launch_complete(index);
}

bool BucketRound::is_ahead(size_t replica) const {
  const auto has_room = [](const Member& member) { return member.waiting < 2; };
  return !owners_.empty() && !has_room(members_[replica]) &&
         std::ranges::any_of(
             members_, [&](const Member& each) { return each.to_come > 0 && has_room(each); });
}

// Ranks must send their buckets in one order. Devices need only keep that of the passes.
void BucketRound::launch_complete(size_t index) {
  const size_t step = peers_ ? 1 : buckets_.size();
  if (index >= step && !transfers_[index - step].has_left) return;
  if (peers_ && !peers_->start_overlap(/*wait=*/!owners_.empty())) return;
  for (; index < transfers_.size() && transfers_[index].missing == 0; index += step) launch(index);
}

void BucketRound::flush() {
  const at::NoGradGuard no_grad;
  const base_internal::NoAutocast no_autocast;
  for (size_t index = 0; index < transfers_.size(); ++index) {
    if (!transfers_[index].has_left) launch(index);
  }
}

std::vector<at::Tensor> BucketRound::add_by_device(std::vector<at::Tensor> deposits,
                                                   const Part& part) const {
  const auto& group = replicas_.device_group();
  std::vector<at::Tensor> flats(group.devices().size());
  for (size_t replica = 0; replica < deposits.size(); ++replica) {
    if (!deposits[replica].defined()) continue;
    auto& flat = flats[group.index_of(replicas_.placement().devices[replica])];
    flat = flat.defined() ? flat.add_(deposits[replica]) : deposits[replica];
  }
  if (!flats[part.device].defined() &&
      (peers_ || std::ranges::any_of(flats, &at::Tensor::defined))) {
    const auto device = part.device == 0 ? part.bucket.device : group.devices()[part.device];
    flats[part.device] =
        at::zeros({part.bucket.numel}, at::TensorOptions(device).dtype(part.bucket.dtype));
  }
  return flats;
}

void BucketRound::launch(size_t index) {
  if (!owners_.empty()) collect();
  Transfer& transfer = transfers_[index];
  const auto& parts = parts_[index % buckets_.size()];
  for (size_t replica = 0; replica < members_.size(); ++replica) {
    const auto has_deposit = [&](const auto& flats) { return flats[replica].defined(); };
    if (std::ranges::any_of(transfer.flats, has_deposit)) --members_[replica].waiting;
  }
  for (size_t part = 0; part < parts.size(); ++part)
    transfer.flats[part] = add_by_device(std::move(transfer.flats[part]), parts[part]);

  const auto side_streams = replicas_.device_group().fork();
  for (size_t part = 0; part < parts.size(); ++part) {
    DeviceGroup::reduce(transfer.flats[part], parts[part].device);
    if (!peers_) continue;
    const auto flat = as_real(transfer.flats[part][0]);
    const auto rank = parts[part].rank;
    transfer.waits.push_back(rank ? peers_->bulk().reduce_to(flat, *rank)
                                  : peers_->bulk().reduce(flat));
  }
  transfer.has_left = true;
  under_way_.push_back(index);
}

// Waits for the buckets that have left, and keeps only their sums.
void BucketRound::collect() {
  replicas_.device_group().join();
  for (const size_t index : std::exchange(under_way_, {})) {
    Transfer& transfer = transfers_[index];
    for (const auto& wait : std::exchange(transfer.waits, {}))
      peers_->control().logged("the sum of gradients", wait);
    const auto& parts = parts_[index % buckets_.size()];
    for (size_t part = 0; part < parts.size(); ++part)
      keep(parts[part], transfer.flats[part][parts[part].device]);
    transfer.flats.clear();
  }
}

void BucketRound::keep(const Part& part, const at::Tensor& flat) {
  if (!flat.defined()) return;
  const auto& parameters = replicas_.parameters(0);
  const auto& members = part.bucket.members;
  if (part.rank && *part.rank != peers_->group().rank()) {
    for (const size_t index : members) sums_[index] = kept_elsewhere(parameters[index]);
    return;
  }
  // A view would keep the memory of the parameters that go on to other devices.
  const bool stays =
      std::ranges::all_of(members, [&](size_t index) { return home_of(index) == flat.device(); });
  int64_t offset = 0;
  for (const size_t index : members) {
    const auto& parameter = parameters[index];
    auto sum = transport_internal::move_to(
        flat.narrow(0, offset, parameter.numel()).view(parameter.sizes()), home_of(index));
    offset += parameter.numel();
    if (stays && !sums_[index].defined() && parameter.is_contiguous()) {
      sums_[index] = sum.variable_data();
    } else {
      accumulate_into(sums_[index], std::move(sum), parameter);
    }
  }
}

Gradients BucketRound::finish() {
  flush();
  collect();
  return std::move(sums_);
}

}  // namespace tutti::dp::internal
