#include "tutti/dp/internal/gradients/bucket_reducer.h"

#include <ATen/Functions.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "tutti/dp/internal/gradients/bucket_round.h"
#include "tutti/dp/internal/gradients/round_summary.h"
#include "tutti/dp/internal/gradients/scale.h"
#include "tutti/dp/internal/tensors/fan_out.h"
#include "tutti/internal/base/errors.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {
namespace {

class BucketReducer final : public Reducer {
 public:
  BucketReducer(const ReducerSetup& setup, Sums& sums)
      : Reducer(setup.replicas, sums), peers_(setup.peers), countdowns_(setup.replicas.size()) {
    if (setup.overlapping_replicas > 0)
      round_.emplace(replicas_, peers_, setup.overlapping_replicas);
  }

  // Parameters that the pass does not reach hold up no bucket.
  void expect(size_t replica, const std::vector<size_t>& parameters) override {
    std::vector<bool> reached(replicas_.parameters(0).size());
    for (const size_t index : parameters) reached[index] = true;
    const auto& buckets = round_->buckets();
    Countdown& countdown = countdowns_[replica];
    countdown.bucket_of.resize(reached.size());
    countdown.missing.resize(buckets.size());
    for (size_t bucket = 0; bucket < buckets.size(); ++bucket) {
      for (const size_t index : buckets[bucket].members) {
        if (!reached[index]) continue;
        countdown.bucket_of[index] = bucket;
        ++countdown.missing[bucket];
      }
      if (countdown.missing[bucket] == 0)
        round_->deposit(replica, bucket, sums_.gradients[replica]);
    }
  }

  void arrived(size_t replica, size_t parameter) override {
    Countdown& countdown = countdowns_[replica];
    const auto bucket = std::exchange(countdown.bucket_of[parameter], std::nullopt);
    if (bucket && --countdown.missing[*bucket] == 0) {
      round_->deposit(replica, *bucket, sums_.gradients[replica]);
    }
  }

  void flush() override { round_->flush(); }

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
  };

  Gradients mean_gradients() override {
    if (!round_) start_round();
    const RoundSummary summary = send_round();
    if (peers_) sums_.loss = loss_of_all_ranks(summary);
    const Scale scale(sums_.loss.count);
    Gradients means(replicas_.parameters(0).size());
    add_round(summary, scale, means);

    if (summary.has_late_gradients) {
      start_round();
      add_round(send_round(), scale, means);
    }
    sums_.outside_on_any_rank = peers_ && summary.has_outside_gradients;
    return means;
  }

  // With the dense gradients that the sums hold now.
  void start_round() {
    auto& gradients = sums_.gradients;
    round_.emplace(replicas_, peers_, std::ranges::count_if(gradients, [](const Gradients& own) {
                     return !own.empty();
                   }));
    for (size_t bucket = 0; bucket < round_->buckets().size(); ++bucket) {
      for (size_t replica = 0; replica < gradients.size(); ++replica) {
        if (!gradients[replica].empty()) round_->deposit(replica, bucket, gradients[replica]);
      }
    }
  }

  RoundSummary send_round() {
    round_->flush();
    return summarize(*round_, sums_, replicas_.parameters(0).size(), peers_);
  }

  // Waits for the round, and adds its scaled sums to `means`.
  void add_round(const RoundSummary& summary, const Scale& scale, Gradients& means) {
    const auto& parameters = replicas_.parameters(0);
    auto flats = round_->finish();
    scale.apply(flats);
    Gradients parts(parameters.size());
    for (size_t i = 0; i < flats.size(); ++i)
      unpack(round_->buckets()[i], flats[i], parameters, parts);
    for (size_t i = 0; i < parameters.size(); ++i) {
      const auto [has_dense, sparse_dims] = summary.parameters[i];
      if (has_dense && !means[i].defined() && parameters[i].is_contiguous()) {
        means[i] = parts[i].variable_data();
      } else if (has_dense) {
        accumulate_into(means[i], parts[i], parameters[i]);
      }
      if (sparse_dims > 0) {
        accumulate_into(means[i], scale.times(sum_sparse(i, sparse_dims)), parameters[i]);
      }
    }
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
    peers_->bulk().reduce({totals})();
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
    peers_->bulk().reduce({dense.view({-1})})();
    return dense.to_sparse(sparse_dims);
  }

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
