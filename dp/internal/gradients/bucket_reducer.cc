#include "tutti/dp/internal/gradients/bucket_reducer.h"

#include <ATen/Functions.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "tutti/dp/internal/gradients/bucket_round.h"
#include "tutti/dp/internal/gradients/round_summary.h"
#include "tutti/dp/internal/gradients/scale.h"
#include "tutti/dp/internal/tensors/fan_out.h"
#include "tutti/internal/base/errors.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {
namespace {

class BucketReducer final : public Reducer {
 public:
  BucketReducer(const ReducerSetup& setup, Sums& sums)
      : Reducer(setup.replicas, sums),
        setup_(setup),
        peers_(setup.peers),
        countdowns_(setup.replicas.size()) {
    if (!setup.passes.empty()) round_.emplace(setup, /*overlaps=*/true);
  }

  // Parameters that the pass does not reach hold up no bucket.
  void expect(const ReplicaContext& context, const std::vector<size_t>& parameters) override {
    std::vector<bool> reached(replicas_.parameters(0).size());
    for (const size_t index : parameters) reached[index] = true;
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

  void arrived(size_t replica, size_t parameter) override {
    Countdown& countdown = countdowns_[replica];
    const auto bucket = std::exchange(countdown.bucket_of[parameter], std::nullopt);
    if (bucket && --countdown.missing[*bucket] == 0) hand_in(replica, *bucket);
  }

  void end_pass(size_t replica) override {
    Countdown& countdown = countdowns_[replica];
    for (size_t bucket = 0; bucket < countdown.missing.size(); ++bucket) {
      if (countdown.missing[bucket] > 0) hand_in(replica, bucket);
    }
    std::ranges::fill(countdown.bucket_of, std::nullopt);
    ++countdown.pass;
  }

  bool wants_every_pass() const override { return !setup_.owners.empty(); }

  void flush() override { round_->flush(); }

  void add_sums_to(Gradients& totals) override {
    const at::NoGradGuard no_grad;
    const base_internal::NoAutocast no_autocast;
    add_all_rounds(totals);
  }

  // Each rank must take part in every bucket, or the next call would be out of step.
  void abandon() override {
    if (peers_ && round_) base_internal::attempt([&] { round_->finish(); });
  }

 private:
  // What one replica's buckets still wait for.
  struct Countdown {
    // By parameter; unset unless its gradient is still to come.
    std::vector<std::optional<size_t>> bucket_of;
    // By bucket.
    std::vector<size_t> missing;
    size_t pass = 0;
    Rendezvous* rendezvous = nullptr;
  };

  void hand_in(size_t replica, size_t bucket) {
    const Countdown& countdown = countdowns_[replica];
    round_->deposit(replica, countdown.pass, bucket, sums_.gradients[replica]);
    if (setup_.owners.empty()) return;
    countdown.rendezvous->notify();
    countdown.rendezvous->pause_until([&] { return !round_->is_ahead(replica); });
  }

  Gradients mean_gradients() override {
    Gradients means = std::move(sums_.reduced);
    if (!round_) start_round(setup_.most_passes);
    const RoundSummary summary = add_all_rounds(means);
    if (peers_) sums_.loss = loss_of_all_ranks(summary);
    Scale(sums_.divisor()).apply(means);
    sums_.outside_on_any_rank = peers_ && summary.has_outside_gradients;
    return means;
  }

  // With the dense gradients that the sums hold now.
  void start_round(size_t passes) {
    ReducerSetup setup = setup_;
    setup.passes.clear();
    for (const auto& own : sums_.gradients) setup.passes.push_back(own.empty() ? 0 : passes);
    setup.most_passes = passes;
    round_.emplace(setup, /*overlaps=*/false);
    for (size_t bucket = 0; bucket < round_->buckets().size(); ++bucket) {
      for (size_t replica = 0; replica < setup.passes.size(); ++replica) {
        if (setup.passes[replica] > 0)
          round_->deposit(replica, 0, bucket, sums_.gradients[replica]);
      }
    }
  }

  RoundSummary add_all_rounds(Gradients& totals) {
    totals.resize(replicas_.parameters(0).size());
    RoundSummary summary = add_round(totals);
    if (summary.has_late_gradients) {
      start_round(/*passes=*/1);
      add_round(totals);
    }
    return summary;
  }

  RoundSummary add_round(Gradients& totals) {
    const auto& parameters = replicas_.parameters(0);
    round_->flush();
    RoundSummary summary = summarize(*round_, sums_, parameters.size(), peers_);
    Gradients sums = round_->finish();
    for (size_t i = 0; i < parameters.size(); ++i) {
      const auto [has_dense, sparse_dims] = summary.parameters[i];
      if (has_dense) add_at_owner(totals[i], std::move(sums[i]), parameters[i]);
      if (sparse_dims > 0) add_at_owner(totals[i], sum_sparse(i, sparse_dims), parameters[i]);
    }
    return summary;
  }

  Loss loss_of_all_ranks(const RoundSummary& summary) const {
    const Loss& own = sums_.loss;
    if (summary.sum && !summary.has_counts_on_device) {
      return {.sum = at::full({}, *summary.sum, own.sum.options()), .count = summary.count};
    }
    const auto device = replicas_.master_device();
    const auto totals = at::zeros({2}, at::TensorOptions(device).dtype(at::kDouble));
    const auto sum = totals[0], count = totals[1];
    sum.copy_(transport_internal::move_to(own.sum, device));
    if (own.count.tensor().defined())
      count.copy_(transport_internal::move_to(own.count.tensor(), device));
    peers_->bulk().reduce(totals)();
    return {.sum = sum.to(own.sum.scalar_type()),
            .count = summary.has_counts_on_device ? Count(count.add(summary.count))
                                                  : Count(summary.count)};
  }

  // Sparse gradients do not fit buckets. Between processes they travel dense.
  at::Tensor sum_sparse(size_t index, int64_t sparse_dims) {
    const auto& parameter = replicas_.parameters(0)[index];
    at::Tensor sum;
    for (auto& own : sums_.gradients) {
      if (own.empty() || is_dense(own[index])) continue;
      sum = add_gradients(
          sum, transport_internal::move_to(std::exchange(own[index], {}), parameter.device()));
    }
    if (!peers_) return sum;
    const auto dense =
        sum.defined() ? sum.to_dense().contiguous()
                      : at::zeros(parameter.sizes(),
                                  parameter.options().dtype(type_of_sum(parameter.scalar_type())));
    peers_->bulk().reduce(dense.view({-1}))();
    return dense.to_sparse(sparse_dims);
  }

  const ReducerSetup setup_;
  Peers* const peers_;
  std::optional<BucketRound> round_;
  // By replica.
  std::vector<Countdown> countdowns_;
};

}  // namespace

std::unique_ptr<Reducer> make_bucket_reducer(const ReducerSetup& setup, Sums& sums) {
  return std::make_unique<BucketReducer>(setup, sums);
}

}  // namespace tutti::dp::internal
