#include "tutti/dp/internal/engine/stages.h"

#include <ATen/Functions.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <stdexcept>

#include "tutti/dp/internal/engine/ranks.h"
#include "tutti/dp/internal/engine/shards.h"
#include "tutti/dp/internal/tensors/graph.h"
#include "tutti/dp/internal/workers/plain_script.h"
#include "tutti/dp/internal/workers/recompute.h"
#include "tutti/dp/internal/workers/refusal.h"
#include "tutti/internal/base/errors.h"

namespace tutti::dp::internal {
namespace {

// What the ranks tell each other at the end of a call.
constexpr int64_t kHadGuests = 1;
constexpr int64_t kDrewSeed = 2;

bool involves_ranks(Engine& engine, Stages::Kind kind, const Plan& plan) {
  return !plan.local && (kind != Stages::Kind::kApply || engine.options().same_batch_on_all_ranks);
}

// By the options and not by the batch, so that all ranks agree, and refusals come at once.
CountKnown when_count_is_known(Stages::Kind kind, const Engine& engine, bool same_bits) {
  if (kind == Stages::Kind::kAccumulate || engine.has_micro_batches()) return CountKnown::kTooLate;
  return same_bits ? CountKnown::kOnRequest : CountKnown::kBeforeBackward;
}

std::pair<Loss, Value> run_user_function(const ShardFunction& function, ShardReader& reader) {
  const PlainScript plain_script;
  return function.run(reader);
}

Loss checked_for_training(const Loss& loss) {
  if (is_stated(loss.count)) return checked(loss);
  throw Refusal("a loss without a count",
                "the dp::Loss has no count, so nothing would train. Return dp::Loss{sum, count}, "
                "or dp::from_mean(mean, count)");
}

std::vector<at::Tensor> tensors_of(const Results& results) {
  std::vector<at::Tensor> tensors;
  for (const Joined& part : results.gatherer->joined) tensors.push_back(part.tensor);
  return tensors;
}

}  // namespace

Stages::Stages(Engine& engine, Kind kind, const Plan& plan, Scatterer& inputs,
               const ShardFunction& function)
    : engine_(engine),
      replicas_(engine.replicas()),
      kind_(kind),
      plan_(plan),
      inputs_(inputs),
      function_(function),
      peers_(involves_ranks(engine, kind, plan) && !caller_has_shard() ? engine.peers() : nullptr),
      same_batch_(peers_ && engine.options().same_batch_on_all_ranks),
      same_bits_(engine.options().shards > 0 && !plan.local),
      coverage_(same_batch_ ? Coverage::kEverything : Coverage::kTotals),
      may_recompute_(replicas_.size()) {}

ReducerSetup Stages::reducer_setup() const {
  ReducerSetup setup{replicas_, engine_.workers(), peers_, owners_};
  if (same_bits_) setup.shards = engine_.options().shards;
  setup.passes.resize(replicas_.size());
  for (const Shard& shard : shards_) {
    size_t& passes = setup.passes[shard.replica];
    if (!idle_) passes = owners_.empty() ? 1 : passes + 1;
    setup.most_passes = std::max(setup.most_passes, passes);
  }
  if (peers_ && !owners_.empty() && engine_.options().micro_batch_rows > 0) {
    const std::vector own = {setup.most_passes};
    for (const auto& other : gather_numbers(*peers_, "the count of micro-batches", own))
      setup.most_passes = std::max(setup.most_passes, other[0]);
  }
  return setup;
}

void Stages::prepare() {
  if (!peers_) return prepare_alone();
  meet_ranks(base_internal::attempt([&] { prepare_alone(); }));
}

void Stages::prepare_alone() {
  if (trains() && !c10::GradMode::is_enabled()) {
    throw std::logic_error(
        "DataParallel::backward needs grad mode; use evaluate() to get a loss alone");
  }
  const auto& devices = replicas_.placement().devices;
  const auto rows = inputs_.rows();
  const auto range = same_batch_ ? engine_.range() : ReplicaRange{.all = devices.size()};
  shards_ = plan_shards(plan_, rows, range, devices, engine_.options().micro_batch_rows);
  if (trains() && !plan_.local) check_samplers(engine_.options().shards);
  if (same_bits_) prepare_for_same_bits();
  if (shards_.empty()) {
    // Somebody must give a graph to the results of an empty batch.
    idle_ = kind_ != Kind::kApply || rows != 0 || range.first > 0;
    shards_.push_back({0, devices[0], 0, rows.value_or(1)});
  }
  engine_.refresh(trains() ? Check::kIfWorthIt : Check::kAlways);
  note_buffers(replicas_);
  if (trains() && !plan_.local) owners_ = engine_.owners_of_gradients();
  if (peers_) prepare_for_ranks();
  inputs_.cut(shards_, replicas_.placement().moves);
}

void Stages::prepare_for_same_bits() {
  inputs_.copy_pieces();
  if (!peers_) return;
  const auto rows = inputs_.rows();
  // A call that has nothing to split runs once, as in one process.
  if (!rows && peers_->group().rank() > 0) shards_.clear();
  if (rows) check_split_keeps_bits(plan_.split, *rows, replicas_.size());
  if (trains()) check_arguments_keep_bits(inputs_.arguments());
}

void Stages::prepare_for_ranks() {
  for_ranks_ = prepare_arguments_for_ranks(
      inputs_, {.trains = trains(),
                .same_batch = same_batch_,
                .parameters = Engine::parameters_with_group,
                .on_leaf_behind_rows = [&](const Argument& argument, const at::Tensor& leaf) {
                  engine_.advice().on_leaf_behind_rows(argument, leaf);
                }});
  if (kind_ == Kind::kApply && c10::GradMode::is_enabled())
    graph_ = std::make_shared<JointGraph>(engine_, inputs_.arguments());
}

void Stages::meet_ranks(const std::exception_ptr& failure) {
  constexpr std::array kNames = {"forward() or apply()", "evaluate()", "backward()",
                                 "accumulate()"};
  std::string what = call_signature(replicas_, kNames.at(static_cast<size_t>(kind_)), owners_);
  for (const auto& [name, tensor] : for_ranks_.must_match)
    what += c10::str(", ", name, " ", tensor.sizes());
  if (graph_) what += ", with gradients";
  int64_t rows = 0;
  for (const Shard& shard : shards_) rows += std::max<int64_t>(shard.rows, 1);
  rows_by_rank_ = peers_->begin(what, idle_ ? 0 : rows, failure);
  if (same_bits_) {
    check_dealt(rows_by_rank_, engine_.options().shards);
    seed_.replace(
        gather_numbers(*peers_, "the seed of the call", std::vector{CallSeed::peek()})[0][0]);
  }
  engine_.check_drift(for_ranks_.must_match);
}

// Runs `work` for every shard on its replica's thread.
void Stages::run_shards(RendezvousOptions collectives,
                        const std::function<void(ReplicaContext&)>& work) {
  const Options& options = engine_.options();
  auto active = internal::active_replicas(shards_);
  collectives.accumulates = kind_ == Kind::kAccumulate;
  collectives.same_bits = same_bits_;
  if (caller_has_shard()) {
    collectives.obstacle =
        "a DataParallel does not have inside another's call, unless both have the same placement";
  } else if (shards_.size() > active.size()) {
    collectives.obstacle =
        "micro-batches prevent. Unset Options::micro_batch_rows, or for BatchNorm set "
        "Options::batch_norm to dp::BatchNorm::kPerShard";
  }
  const bool is_divided =
      shards_.size() > 1 || collectives.peers || collectives.obstacle || same_bits_;
  const Sharing sharing{
      .shards = shards_,
      .is_divided = is_divided,
      .may_divide = is_divided || replicas_.size() > 1 || peers_ || options.micro_batch_rows > 0};
  ModelRun& model = model_.emplace(engine_, sharing);
  Guests& guests = guests_.emplace(engine_, plan_, sharing);

  const auto run_own_shards = [&](ReplicaContext& context) {
    context.guests = &guests;
    for (context.shard = 0; context.shard < shards_.size(); ++context.shard) {
      if (shards_[context.shard].replica != context.replica) continue;
      context.rows = shards_[context.shard].rows;
      model.run(context, [&] { work(context); });
    }
    may_recompute_[context.replica] = context.may_recompute;
  };
  engine_.workers().run({.replicas = std::move(active),
                         .body = run_own_shards,
                         .collectives = collectives,
                         .rank = options.group.rank(),
                         .ranks = options.group.size(),
                         .seed = &seed_});

  inputs_.check_shared_unchanged();
  if (same_bits_across_ranks()) check_statistics_keep_bits(model);
  model.merge_buffers();
  for (ModelRun* guest : guests.runs()) guest->merge_buffers();
}

std::vector<Value> Stages::run_function(Peers* peers) {
  std::vector<Value> values(shards_.size());
  run_shards({.peers = peers, .rank_gathers = peers && graph_ ? &graph_->gathers() : nullptr},
             [&](ReplicaContext& context) {
               ShardReader reader(inputs_, context.shard);
               values[context.shard] = run_user_function(function_, reader).second;
             });
  return values;
}

// Many models cannot take an empty batch, so it is run only for the sake of the results.
std::vector<Value> Stages::run_without_rows() {
  const bool has_results = !function_.blank || !function_.flatten(function_.blank).parts.empty();
  if (function_.blank && (peers_ || (trains() && !has_results))) return {function_.blank};
  return run_function(nullptr);
}

// Fills `sums`, and returns the extras.
std::vector<Value> Stages::differentiate(Sums& sums, Reducer* reducer, CountKnown count) {
  std::vector<Value> extras(shards_.size());
  std::vector<ShardOutcome> outcomes(shards_.size());
  CapturedHooks captured_hooks;
  // All are linked before any runs, so that a function which strays into the master is noticed.
  std::vector<std::optional<ReplicaBackward>> passes(replicas_.size());
  for (const size_t replica : internal::active_replicas(shards_)) {
    passes[replica].emplace(replicas_, replica, sums.gradients[replica], reducer, captured_hooks);
  }
  const double all_rows = peers_ ? std::accumulate(rows_by_rank_.begin(), rows_by_rank_.end(), 0.0)
                                 : static_cast<double>(inputs_.rows().value_or(1));
  run_shards({.own_backward = true, .peers = peers_}, [&](ReplicaContext& context) {
    const size_t shard = context.shard;
    std::vector<Cut> cuts;
    ShardReader reader(inputs_, shard, &cuts);
    auto [given, own_extras] = run_user_function(function_, reader);
    const Loss loss = checked_for_training(given);
    engine_.advice().on_loss(given, context.guests->may_divide() && context.rows > 1);
    outcomes[shard] = passes[context.replica]->run(
        context, loss, cuts,
        {.last = shard + 1 == shards_.size() || shards_[shard + 1].replica != context.replica,
         .batch_ratio = all_rows / static_cast<double>(shards_[shard].rows),
         .count = count});
    extras[shard] = std::move(own_extras);
  });

  for (size_t i = 0; i < outcomes.size(); ++i) {
    if (std::ranges::any_of(outcomes[i].outside, &OutsideGradient::is_captured))
      clear_own_leaves(outcomes[i].outside, inputs_, function_.flatten(extras[i]));
  }
  engine_.advice().on_captured_leaves(shards_, outcomes);
  const auto device =
      replicas_.placement().moves ? replicas_.master_device() : outcomes[0].loss.sum.device();
  for (auto& outcome : outcomes) {
    sums.loss = add(sums.loss, outcome.loss, device);
    if (same_bits_across_ranks()) losses_.push_back(outcome.loss);
    std::ranges::move(outcome.outside, std::back_inserter(sums.outside));
  }
  if (same_bits_across_ranks()) check_outside_keeps_bits(sums.outside);
  if (peers_ && std::ranges::any_of(sums.outside, &OutsideGradient::is_captured))
    check_captured(sums.outside, Engine::parameters_with_group());
  if (!peers_ && sums.loss.count.number() > 0 &&
      std::ranges::none_of(outcomes, &ShardOutcome::differentiable)) {
    throw std::logic_error("dp::Loss::sum does not depend on anything that requires a gradient");
  }
  return extras;
}

Results Stages::join(std::vector<Value> values) {
  std::vector<Flattened> flattened;
  std::vector<Origin> origins;
  for (size_t i = 0; i < values.size(); ++i) {
    flattened.push_back(function_.flatten(values[i]));
    origins.push_back({shards_[i].replica, shards_[i].rows});
  }
  GatherOptions options{.keep_on_host = true,
                        .pad_value = engine_.options().pad_value,
                        .detach = trains() || (idle_ && peers_),
                        .keep_terms = same_bits_across_ranks()};
  if (replicas_.placement().moves) options.device = replicas_.master_device();
  Results results{std::move(values), Gatherer(flattened, std::move(origins), options)};
  if (const auto& unmarked = results.gatherer->unmarked; !unmarked.empty())
    engine_.advice().on_unmarked_result(function_.name, unmarked[0]);
  if (peers_) check_results_can_travel(*results.gatherer, coverage_);
  return results;
}

// Makes the checks that must wait for the caller's backward pass.
void Stages::watch_backward(const Results& results) {
  const auto tensors = tensors_of(results);
  watch_for_recomputation(tensors, may_recompute_);
  if (graph_) JointGraph::check_closed(tensors);
  const auto check = [versions = inputs_.version_watch(), alone = !graph_ && !plan_.local,
                      same_bits = same_bits_, weak = engine_.weak_from_this()] {
    if (same_bits) refuse_callers_backward();
    if (versions) versions();
    // autograd::grad, which names the gradients that it wants, leaves the parameters alone.
    if (!alone || !torch::autograd::get_current_graph_task_exec_info()->empty()) return;
    if (const auto engine = weak.lock()) engine->advice().on_training_alone(engine->options());
  };
  for (const auto& tensor : tensors) {
    if (tensor.defined() && tensor.grad_fn()) before_backward(*tensor.grad_fn(), check);
  }
}

Results Stages::run_forward() {
  if (!peers_ && !plan_.local)
    engine_.advice().on_forward_alone(engine_.options(), replicas_.inventory(0));
  Results results;
  end(base_internal::attempt([&] {
    std::optional<JointGraph::Scope> scope;
    if (graph_) {
      scope.emplace(*graph_);
    } else {
      engine_.link();
    }
    results = join(idle_ ? run_without_rows() : run_function(peers_));
    if (c10::GradMode::is_enabled()) watch_backward(results);
  }));
  settle(results);
  return results;
}

Results Stages::run_backward(Sums& sums, Reducer* reducer) {
  if (!peers_ && !plan_.local) engine_.advice().on_training_alone(engine_.options());
  sums.common = for_ranks_.common;
  const CountKnown count = when_count_is_known(kind_, engine_, same_bits_);
  sums.are_divided = count == CountKnown::kBeforeBackward;
  Results extras;
  try {
    end(base_internal::attempt([&] {
          extras = join(idle_ ? run_without_rows() : differentiate(sums, reducer, count));
        }),
        reducer);
    if (reducer) reducer->flush();
    settle(extras);
    if (same_bits_across_ranks())
      sums.loss = add_in_order(*peers_, "the loss", losses_, peers_->device());
    if (kind_ == Kind::kAccumulate) loss_of_batch_ = over_all_ranks(sums.loss);
  } catch (...) {
    if (reducer) reducer->abandon();
    throw;
  }
  return extras;
}

Loss Stages::over_all_ranks(const Loss& own) const {
  if (!peers_ || same_bits_) return own;
  return add_in_order(*peers_, "the loss", idle_ ? std::vector<Loss>() : std::vector{own},
                      peers_->device());
}

at::Tensor Stages::mean_of_batch() const {
  return loss_of_batch_.sum.defined() ? loss_of_batch_.mean()
                                      : at::zeros({}, replicas_.master_device());
}

void Stages::end(const std::exception_ptr& failure, Reducer* reducer) {
  if (!peers_ && failure) std::rethrow_exception(failure);
  if (!peers_) return;
  // The other ranks' devices may be waiting for these buckets, so they leave before this host
  // waits.
  const auto catch_up = [&] { reducer->flush(); };
  const auto late_failure = peers_->is_committed() ? base_internal::attempt(catch_up) : nullptr;
  const int64_t flags = peers_->end(
      failure ? failure : late_failure,
      (guests_ && !guests_->runs().empty() ? kHadGuests : 0) | (seed_.is_drawn() ? kDrewSeed : 0),
      catch_up);
  guests_on_any_rank_ = (flags & kHadGuests) != 0;
  // The ranks' next batches are the same only if their generators are.
  if ((same_batch_ || same_bits_) && (flags & kDrewSeed) != 0) seed_.get();
}

void Stages::settle(Results& results) {
  const auto guests = guests_ ? guests_->runs() : std::vector<ModelRun*>();
  if (peers_) share_buffers(replicas_, *peers_, engine_.options().batch_norm, rows_by_rank_);
  if (guests_on_any_rank_) share_buffers_of_guests(guests, *peers_, rows_by_rank_);
  if (model_) model_->check_buffers();
  for (ModelRun* guest : guests) guest->check_buffers();
  guests_.reset();

  if (!peers_ || !has_results_to_cover(*results.gatherer, coverage_)) return;
  if (same_bits_) return cover_in_order(*results.gatherer, coverage_, idle_, *peers_);
  const auto add = [&](const std::string& what, const std::vector<Term>& terms) {
    if (graph_) return graph_->add(what, terms, idle_);
    std::vector<at::Tensor> sums;
    for (const Total& total : sum_over_ranks(*peers_, what, terms)) sums.push_back(total.tensor);
    return sums;
  };
  cover_all_ranks(*results.gatherer, coverage_, idle_, *peers_, add);
}

}  // namespace tutti::dp::internal
