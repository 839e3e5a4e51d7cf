#include "tutti/dp/internal/accumulation.h"

#include <ATen/Functions.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <stdexcept>

#include "tutti/dp/internal/mean_gradients.h"
#include "tutti/dp/internal/ranks.h"

namespace tutti::dp::internal {
namespace {

template <class Action>
std::exception_ptr attempt(const Action& action) {
  try {
    action();
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

// What the ranks must agree on before they send a bucket.
std::string signature(const ReplicaSet& replicas, const char* call) {
  std::string shapes;
  int64_t trainable = 0;
  for (const auto& parameter : replicas.parameters(0)) {
    shapes += parameter.requires_grad()
                  ? std::to_string(parameter.numel()) + c10::toString(parameter.scalar_type())
                  : "-";
    trainable += parameter.requires_grad() ? 1 : 0;
  }
  for (const auto& buffer : replicas.inventory(0).buffers.tensors) {
    shapes += std::to_string(buffer.numel()) + c10::toString(buffer.scalar_type());
  }
  return c10::str(call, " with ", trainable, " trainable parameters (layout ",
                  std::hash<std::string>()(shapes) % 1000000, ")");
}

// Forward and backward on every replica, for one batch.
class Batch {
 public:
  Batch(Engine& engine, Scatterer& inputs, const LossFunction& function)
      : sums{.gradients = std::vector<Gradients>(engine.replicas().size())},
        engine_(engine),
        inputs_(inputs),
        function_(function) {}

  // With `overlap`, buckets leave during backward.
  void run(const Split& split, bool overlap) {
    auto* peers = engine_.peers();
    const auto relink = c10::make_scope_exit([&] { engine_.relink(); });
    auto failure = attempt([&] { prepare(split); });
    std::vector<int64_t> rows_by_rank;
    if (peers)
      rows_by_rank = peers->begin(
          signature(engine_.replicas(), overlap ? "backward()" : "accumulate()"), rows_, failure);
    if (failure) std::rethrow_exception(failure);

    if (overlap && needs_buckets(engine_))
      reducer = std::make_unique<Reducer>(engine_.replicas(), peers, active_replicas());
    is_only_shard_ = overlap && !peers && inputs_.shards().size() == 1;
    failure = attempt([&] { compute(); });
    if (peers) failure = attempt([&] { peers->end(failure); });
    // Each rank must take part in every bucket, or the next call would be out of step.
    if (failure && reducer && peers) attempt([&] { reducer->finish(); });
    if (failure) std::rethrow_exception(failure);

    if (reducer) reducer->flush();
    if (peers)
      share_buffers(engine_.replicas(), *peers, engine_.options().batch_norm, rows_by_rank);
  }

  Sums sums;
  std::unique_ptr<Reducer> reducer;

 private:
  void prepare(const Split& split) {
    if (!c10::GradMode::is_enabled()) {
      throw std::logic_error(
          "DataParallel::backward needs grad mode; use apply() to evaluate a loss");
    }
    engine_.deal({.split = split}, inputs_);
    rows_ = inputs_.rows().value_or(1);
    engine_.replicas().unlink();
    engine_.replicas().refresh();
  }

  bool is_last_of_replica(size_t shard) const {
    const auto& shards = inputs_.shards();
    return shard + 1 == shards.size() || shards[shard + 1].replica != shards[shard].replica;
  }

  size_t active_replicas() const {
    size_t count = 0;
    for (size_t shard = 0; shard < inputs_.shards().size(); ++shard)
      count += is_last_of_replica(shard) ? 1 : 0;
    return count;
  }

  void compute() {
    auto results = engine_.empty_results(inputs_);
    results.options.detach = true;
    if (rows_ > 0) {
      differentiate(results);
    } else if (function_.collect) {
      // Many models cannot take an empty batch, so it is run only for the sake of the extras.
      engine_.run(inputs_, {}, [&](size_t shard) {
        ShardReader reader(inputs_, shard);
        results.values[shard] = function_.run(reader).second;
      });
    }
    if (function_.collect) function_.collect(results);
  }

  void differentiate(Results& results) {
    struct Outcome {
      Loss loss;
      bool differentiable = false;
      std::vector<OutsideGradient> outside;
    };
    std::vector<Outcome> outcomes(inputs_.shards().size());
    // All are linked before any runs, so that a function which strays into the master is noticed.
    std::vector<std::optional<ReplicaBackward>> passes(engine_.replicas().size());
    for (const auto& shard : inputs_.shards()) {
      auto& pass = passes[shard.replica];
      if (!pass)
        pass.emplace(engine_.replicas(), shard.replica, sums.gradients[shard.replica],
                     reducer.get());
    }
    engine_.run(inputs_, {.own_backward = true, .peers = engine_.peers()}, [&](size_t shard) {
      std::vector<Cut> cuts;
      ShardReader reader(inputs_, shard, &cuts);
      auto [loss, extras] = function_.run(reader);
      auto& outcome = outcomes[shard];
      outcome.loss = checked(loss);
      // If this is all there is, dividing now saves a pass over the gradients.
      if (is_only_shard_ && outcome.loss.count.number() > 0)
        outcome.loss = {outcome.loss.mean(), 1};
      outcome.differentiable = passes[reader.replica()]->run(
          outcome.loss.sum, cuts, is_last_of_replica(shard), outcome.outside);
      outcome.loss.sum = outcome.loss.sum.detach();
      results.values[shard] = std::move(extras);
    });

    const bool moves = engine_.replicas().placement().moves;
    for (auto& outcome : outcomes) {
      sums.loss = add(sums.loss, outcome.loss,
                      moves ? engine_.replicas().master_device() : outcomes[0].loss.sum.device());
      std::ranges::move(outcome.outside, std::back_inserter(sums.outside));
    }
    if (!engine_.peers() && sums.loss.count.number() > 0 &&
        std::ranges::none_of(outcomes, &Outcome::differentiable)) {
      throw std::logic_error("dp::Loss::sum does not depend on anything that requires a gradient");
    }
  }

  Engine& engine_;
  Scatterer& inputs_;
  const LossFunction& function_;
  int64_t rows_ = 0;
  bool is_only_shard_ = false;
};

}  // namespace

struct Accumulation::State {
  std::shared_ptr<Engine> engine;
  Sums sums{};
};

Accumulation::Accumulation(std::shared_ptr<Engine> engine)
    : state_(std::make_unique<State>(State{std::move(engine)})) {}
Accumulation::Accumulation(Accumulation&&) noexcept = default;
Accumulation::~Accumulation() = default;

at::Tensor Accumulation::add(const Split& split, Scatterer& inputs, const LossFunction& function) {
  auto& engine = *state_->engine;
  const auto held = engine.lock();
  Batch batch(engine, inputs, function);
  batch.run(split, /*overlap=*/false);
  const auto& loss = batch.sums.loss;
  if (!loss.sum.defined()) return at::zeros({}, engine.replicas().master_device());

  auto& sums = state_->sums;
  auto mean = loss.mean();
  sums.loss = internal::add(sums.loss, loss, loss.sum.device());
  std::ranges::move(batch.sums.outside, std::back_inserter(sums.outside));
  sums.gradients.resize(engine.replicas().size());
  const auto merge = [&](size_t replica) {
    auto& fresh = batch.sums.gradients[replica];
    auto& held_so_far = sums.gradients[replica];
    if (held_so_far.empty()) return held_so_far.swap(fresh);
    for (size_t i = 0; i < fresh.size(); ++i) {
      accumulate_into(held_so_far.at(i), std::move(fresh[i]),
                      engine.replicas().parameters(replica)[i]);
    }
  };
  engine.workers().run(merge);
  return mean;
}

at::Tensor Accumulation::finish() {
  auto& engine = *state_->engine;
  const auto held = engine.lock();
  if (engine.peers()) engine.peers()->begin(signature(engine.replicas(), "finish()"), 0, nullptr);
  return deliver_mean(engine, std::exchange(state_->sums, {}), nullptr);
}

at::Tensor Accumulation::add_and_finish(const Split& split, Scatterer& inputs,
                                        const LossFunction& function) {
  auto& engine = *state_->engine;
  const auto held = engine.lock();
  Batch batch(engine, inputs, function);
  batch.run(split, /*overlap=*/true);
  return deliver_mean(engine, std::move(batch.sums), std::move(batch.reducer));
}

}  // namespace tutti::dp::internal
