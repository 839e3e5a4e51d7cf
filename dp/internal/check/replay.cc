#include "tutti/dp/internal/check/replay.h"

#include <algorithm>
#include <cmath>
#include <iomanip>

#include "tutti/dp/internal/engine/model_run.h"
#include "tutti/dp/internal/workers/plain_script.h"
#include "tutti/internal/base/errors.h"

namespace tutti::dp::internal {
namespace {

Outcome outcome_of(const Flattened& results) {
  Outcome outcome;
  for (const auto& part : results.parts) {
    const at::Tensor& tensor = part.kind == Flattened::Kind::kLoss ? part.loss.sum : part.tensor;
    if (tensor.defined() && tensor.is_floating_point())
      outcome.values.emplace_back(Observed::Kind::kResult, name_of(part.path), tensor);
  }
  return outcome;
}

struct Gap {
  // Relative to the value's norm.
  double size = 0;
  std::string name{};
};

Gap widest_gap(const Outcome& real, const Outcome& repeated) {
  Gap widest;
  for (const Observed& each : real.values) {
    const Observed* other = repeated.find(each.name);
    const double apart = other ? each.distance_to(*other) : kInfinity;
    const double size =
        std::isfinite(apart) ? apart / std::max({each.norm, other->norm, 1e-30}) : kInfinity;
    if (size > widest.size) widest = {size, each.name};
  }
  return widest;
}

class SeededBench final : public Bench {
 public:
  SeededBench(Engine& wrapper, const Terms& terms, uint64_t seed)
      : Bench(wrapper, terms), seed_(seed) {}
  uint64_t seed() const override { return seed_; }

 private:
  uint64_t seed_;
};

}  // namespace

Replay::Replay(const Subject& subject, const std::vector<Shard>& shards)
    : subject_(subject), shards_(shards) {
  for (const auto& buffer : subject.wrapper.replicas().inventory(0).buffers.tensors)
    buffers_.push_back(is_copied(buffer) ? buffer.detach().clone() : at::Tensor());
}

Outcome Replay::repeat(size_t shard, size_t replica, bool on_spares) const {
  Engine& wrapper = subject_.wrapper;
  const Shard& real = shards_[shard];
  Outcome outcome;
  const auto failure = base_internal::attempt([&] {
    SeededBench bench(
        wrapper, {.on_spares = on_spares, .trainable = trainable_, .buffers = &buffers_}, seed_);
    Engine& engine = *bench.engines()[0];
    Trial trial;
    for (const auto [begin, rows] : real.spans) trial.samples.push_back({begin, rows});
    Scatterer inputs = excerpt_for(subject_.inputs, trial);
    const std::vector shards = {inputs.whole(replica, engine.workers().devices()[replica])};
    inputs.set_first_model(bench.first_model());
    inputs.cut(shards, /*moves=*/true);
    const Sharing sharing{
        .shards = shards, .is_divided = true, .may_divide = true, .exits = nullptr};
    ModelRun model(engine, sharing);
    Guests guests(engine, sharing);
    CallSeed seed;
    const auto body = [&](ReplicaContext& context) {
      RandomStream random(seed, wrapper.workers().stream_of(wrapper.ranks().rank(), real.replica));
      context.random = &random;
      context.rows = real.fewest_rows();
      context.guests = &guests;
      model.run(context, [&] {
        ShardReader reader(inputs, 0);
        const PlainScript plain_script;
        const auto [loss, value] = bench.run(subject_.function, reader);
        Flattened results = subject_.function.flatten(value);
        if (subject_.has_loss)
          results.parts.push_back(
              {.kind = Flattened::Kind::kLoss, .path = "the loss", .loss = checked(loss)});
        outcome = outcome_of(results);
      });
    };
    engine.workers().run({.replicas = {replica},
                          .body = body,
                          .collectives = {.own_backward = true, .script = &log_}});
  });
  outcome.failure = failure;
  return outcome;
}

std::optional<Finding> Replay::judge(const std::vector<Flattened>& results, CallSeed& seed) {
  if (seed.is_drawn()) seed_ = seed.get();
  Outcome master;
  // The program may have forbidden waits for its devices.
  if (base_internal::attempt([&] { master = outcome_of(results[0]); })) return std::nullopt;
  if (c10::GradMode::is_enabled()) trainable_ = Bench::Trainable::kHollow;
  Outcome first = repeat(0, 0, /*on_spares=*/true);
  // The function may take a gradient itself.
  if (first.failure && trainable_ == Bench::Trainable::kHollow) {
    trainable_ = Bench::Trainable::kNone;
    first = repeat(0, 0, /*on_spares=*/true);
  }
  const Gap gap = widest_gap(master, first);
  if (std::isinf(gap.size) || gap.size <= (is_coarse(subject_.wrapper) ? 2e-3 : 1e-5))
    return std::nullopt;

  const double rounding = gap.size / 30;
  const size_t second = std::ranges::find(shards_, size_t{1}, &Shard::replica) - shards_.begin();
  if (widest_gap(outcome_of(results[second]), repeat(second, 1, /*on_spares=*/true)).size >
      rounding)
    return std::nullopt;
  // The function may also toss coins of its own, or keep a state, which real replicas would show.
  for (int time = 0; time < kProbesToBeSure; ++time) {
    if (widest_gap(first, repeat(0, 0, /*on_spares=*/true)).size > rounding) return std::nullopt;
  }
  for (int time = 0; time < kProbesToBeSure; ++time) {
    if (widest_gap(master, repeat(0, 0, /*on_spares=*/false)).size > rounding) return std::nullopt;
    const double other = widest_gap(master, repeat(0, 1, /*on_spares=*/false)).size;
    if (std::isinf(other) || other < gap.size / 2) return std::nullopt;
  }
  put_back(subject_.wrapper.replicas().inventory(0).buffers.tensors, buffers_);
  return Finding{c10::str(gap.name, " differs by ", std::setprecision(3), 100 * gap.size,
                          "% between the master and replica 1, on the same rows"),
                 kStaleMember};
}

}  // namespace tutti::dp::internal
