#include "tutti/dp/internal/gradients/bucket_round.h"

#include <ATen/Functions.h>

#include "tutti/internal/base/no_autocast.h"

namespace tutti::dp::internal {

BucketRound::BucketRound(const ReplicaSet& replicas, Peers* peers, size_t members)
    : replicas_(replicas), peers_(peers), members_(members), used_(replicas.parameters(0).size()) {
  auto trainable = replicas.parameters(0);
  for (auto& parameter : trainable) {
    if (!parameter.requires_grad()) parameter.reset();
  }
  buckets_ = make_buckets(trainable, replicas.bucket_bytes());
  for (auto& bucket : buckets_) bucket.dtype = type_of_sum(bucket.dtype);
  transfers_.resize(buckets_.size(), {.deposits = std::vector<at::Tensor>(replicas.size())});
}

// The side streams must be done with the flat tensors before their memory is used again.
BucketRound::~BucketRound() {
  try {
    replicas_.device_group().join();
  } catch (const std::exception& error) {
    TORCH_WARN("Tutti could not wait for its side streams: ", error.what());
  }
}

void BucketRound::deposit(size_t replica, size_t bucket, Gradients& gradients) {
  const base_internal::NoAutocast no_autocast;
  const auto& parameters = replicas_.parameters(replica);
  const auto& members = buckets_[bucket].members;
  auto flat = pack(buckets_[bucket], gradients, parameters, parameters[members[0]].device());

  const std::lock_guard lock(mutex_);
  for (const size_t index : members) {
    if (!is_dense(gradients[index])) continue;
    used_[index] = true;
    gradients[index].reset();
  }
  transfers_[bucket].deposits[replica] = std::move(flat);
  ++transfers_[bucket].arrived;
  if (peers_ && !peers_->may_overlap()) return;
  while (launched_ < buckets_.size() && transfers_[launched_].arrived == members_) launch_next();
}

void BucketRound::flush() {
  while (launched_ < buckets_.size()) launch_next();
}

void BucketRound::launch_next() {
  const auto& device_group = replicas_.device_group();
  const auto& bucket = buckets_[launched_];
  auto& transfer = transfers_[launched_];
  transfer.flats.resize(device_group.devices().size());
  for (size_t replica = 0; replica < replicas_.size(); ++replica) {
    auto deposit = std::move(transfer.deposits[replica]);
    if (!deposit.defined()) continue;
    auto& flat = transfer.flats[device_group.index_of(replicas_.placement().devices[replica])];
    flat = flat.defined() ? flat.add_(deposit) : deposit;
  }
  std::vector<at::Tensor> real;
  for (auto& flat : transfer.flats) {
    const auto device = real.empty() ? bucket.device : device_group.devices()[real.size()];
    if (!flat.defined())
      flat = at::zeros({bucket.numel}, at::TensorOptions(device).dtype(bucket.dtype));
    real.push_back(flat.is_complex() ? at::view_as_real(flat).view({-1}) : flat);
  }
  const auto side_streams = device_group.fork();
  transfer.waits.push_back(device_group.communicator().reduce(real));
  if (peers_) transfer.waits.push_back(peers_->bulk().reduce({real[0]}));
  ++launched_;
}

std::vector<at::Tensor> BucketRound::finish() {
  flush();
  replicas_.device_group().join();
  std::vector<at::Tensor> sums;
  for (const auto& transfer : transfers_) {
    for (const auto& wait : transfer.waits) wait();
    sums.push_back(transfer.flats[0]);
  }
  return sums;
}

}  // namespace tutti::dp::internal
