#include "tutti/dp/internal/gradients/reduction.h"

#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <utility>

#include "tutti/dp/internal/tensors/fan_out.h"
#include "tutti/internal/base/errors.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {

// Buckets are filled up for missing gradients, so they do not say which exist. This is what the
// hosts of all ranks know about a round between them, without asking any device.
struct Reduction::Census {
  static constexpr uint8_t kInBucket = 0x80;
  // It fits no bucket. The lower bits hold its sparse dimensions.
  static constexpr uint8_t kLoose = 0x40;

  // A nested backward delivered a gradient after its bucket had left.
  bool has_late_gradients() const { return targets.back() != 0; }

  // One byte for each target, and one for whether any is late.
  std::vector<uint8_t> targets;
};

// On one device, replicas that run at once gain nothing by an early start.
Reduction::Reduction(Flow flow, WorkerPool& workers, std::vector<Gradients>& gradients)
    : flow_(std::move(flow)), workers_(workers), gradients_(gradients) {
  if (flow_.passes.empty()) return;
  if (!gradients_travel(flow_.replicas, flow_.ranks) && !flow_.ranks.shards().are_fixed()) return;
  round_.emplace(flow_, /*overlaps=*/true);
  countdowns_.resize(gradients.size());
}

// Targets that the pass does not reach hold up no bucket.
void Reduction::expect(const ReplicaContext& context, const std::vector<size_t>& targets) {
  std::vector<bool> reached(flow_.targets.size());
  for (const size_t index : targets) reached[index] = true;
  const auto& buckets = round_->buckets();
  Countdown& countdown = countdowns_[context.replica];
  countdown.rendezvous = &context.rendezvous;
  countdown.bucket_of.assign(reached.size(), std::nullopt);
  countdown.missing.assign(buckets.size(), 0);
  for (size_t bucket = 0; bucket < buckets.size(); ++bucket) {
    for (const size_t index : buckets[bucket].members) {
      if (!reached[index]) continue;
      countdown.bucket_of[index] = bucket;
      ++countdown.missing[bucket];
    }
    if (countdown.missing[bucket] == 0) hand_in(context.replica, bucket);
  }
}

void Reduction::arrived(size_t replica, size_t target) {
  Countdown& countdown = countdowns_[replica];
  const auto bucket = std::exchange(countdown.bucket_of[target], std::nullopt);
  if (bucket && --countdown.missing[*bucket] == 0) hand_in(replica, *bucket);
}

void Reduction::end_pass(size_t replica) {
  Countdown& countdown = countdowns_[replica];
  for (size_t bucket = 0; bucket < countdown.missing.size(); ++bucket) {
    if (countdown.missing[bucket] > 0) hand_in(replica, bucket);
  }
  ++countdown.pass;
}

void Reduction::hand_in(size_t replica, size_t bucket) {
  const Countdown& countdown = countdowns_[replica];
  round_->deposit(replica, countdown.pass, bucket, gradients_[replica]);
  if (flow_.owners.empty()) return;
  countdown.rendezvous->notify();
  countdown.rendezvous->pause_until([&] { return !round_->is_ahead(replica); });
}

void Reduction::flush() {
  if (round_) round_->flush();
}

// Each rank must take part in every bucket, or the next call would be out of step.
void Reduction::abandon() {
  if (round_ && !flow_.ranks.is_alone()) base_internal::attempt([&] { round_->finish(); });
}

Gradients Reduction::finish() {
  const at::NoGradGuard no_grad;
  const base_internal::NoAutocast no_autocast;
  Gradients totals(flow_.targets.size());
  if (!round_) start_round();
  if (add_round(totals)) {
    start_round();
    add_round(totals);
  }
  return totals;
}

// With the dense gradients that the replicas hold now.
void Reduction::start_round() {
  flow_.passes.clear();
  for (const auto& own : gradients_) flow_.passes.push_back(own.empty() ? 0 : 1);
  flow_.most_passes = 1;
  BucketRound& round = round_.emplace(flow_, /*overlaps=*/false);
  std::atomic<size_t> next = 0;
  const auto deposit = [&](size_t /*worker*/) {
    for (size_t bucket = next++; bucket < round.buckets().size(); bucket = next++) {
      for (size_t replica = 0; replica < gradients_.size(); ++replica) {
        if (!gradients_[replica].empty()) round.deposit(replica, 0, bucket, gradients_[replica]);
      }
    }
  };
  const bool adds_much = round.buckets().size() > 1 && std::ranges::count(flow_.passes, 1) > 1;
  if (adds_much && flow_.replicas.master_device().is_cpu()) {
    workers_.run_all(deposit);
  } else {
    deposit(0);
  }
}

Reduction::Census Reduction::take_census() const {
  std::vector<uint8_t> own(flow_.targets.size() + 1);
  for (size_t i = 0; i < flow_.targets.size(); ++i) {
    if (round_->is_used(i)) own[i] = Census::kInBucket;
    for (const auto& list : gradients_) {
      if (list.empty() || !list[i].defined() || !flow_.targets[i].defined()) continue;
      if (is_dense(list[i]) && is_dense(flow_.targets[i])) {
        own.back() = 1;
      } else {
        own[i] |=
            Census::kLoose | static_cast<uint8_t>(list[i].is_sparse() ? list[i].sparse_dim() : 0);
      }
    }
  }
  for (const auto& other : flow_.ranks.all_gather("the census of the gradients", own))
    std::ranges::transform(own, other, own.begin(), std::bit_or());
  return {.targets = std::move(own)};
}

// Returns whether another must follow.
bool Reduction::add_round(Gradients& totals) {
  round_->flush();
  const Census census = take_census();
  Gradients sums = round_->finish();
  for (size_t i = 0; i < totals.size(); ++i) {
    const uint8_t found = census.targets[i];
    if ((found & Census::kInBucket) != 0)
      add_at_owner(totals[i], std::move(sums[i]), flow_.targets[i]);
    if ((found & Census::kLoose) != 0)
      add_at_owner(totals[i], sum_loose(i, found & (Census::kLoose - 1)), flow_.targets[i]);
  }
  return census.has_late_gradients();
}

// Between processes and for fixed shards, sparse gradients go dense through a reduction of their
// own.
at::Tensor Reduction::sum_loose(size_t target, int64_t sparse_dims) {
  const at::Tensor& like = flow_.targets[target];
  const bool is_fixed = flow_.ranks.shards().are_fixed();
  std::vector<Gradients> terms(gradients_.size());
  at::Tensor sum;
  for (size_t replica = 0; replica < gradients_.size(); ++replica) {
    auto& own = gradients_[replica];
    if (own.empty() || !own[target].defined() || (is_dense(own[target]) && is_dense(like)))
      continue;
    const at::Tensor term = std::exchange(own[target], {});
    if (is_fixed && is_dense(like)) {
      terms[replica] = {term.to_dense()};
    } else {
      sum = add_gradients(sum, transport_internal::move_to(term, like.device()));
    }
  }
  if (sum.defined() && flow_.ranks.is_alone()) return sum;
  if (sum.defined()) terms[0] = {sum.to_dense()};
  Reduction dense({flow_.replicas, flow_.ranks, {like}}, workers_, terms);
  return dense.finish()[0].to_sparse(std::max<int64_t>(sparse_dims, 1));
}

}  // namespace tutti::dp::internal
