#include "tutti/dp/internal/engine/stages.h"

#include <ATen/Functions.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <stdexcept>

#include "tutti/dp/internal/engine/joint_graph.h"
#include "tutti/dp/internal/engine/masters.h"
#include "tutti/dp/internal/engine/mistakes.h"
#include "tutti/dp/internal/ranks/outside.h"
#include "tutti/dp/internal/workers/plain_script.h"
#include "tutti/dp/internal/workers/refusal.h"
#include "tutti/dp/internal/workers/rehearsal.h"
#include "tutti/internal/base/errors.h"
#include "tutti/internal/base/require.h"

namespace tutti::dp::internal {
namespace {

Loss checked_for_training(const Loss& loss) {
  check_holds_no_mean(loss);
  if (is_stated(loss.count)) return checked(loss);
  throw Refusal("a loss without a count",
                "the dp::Loss has no count, so nothing would train. Return dp::Loss{sum, count}, "
                "or dp::from_mean(mean, count)");
}

void check_no_tangent(const std::string& path, const at::Tensor& tensor) {
  base_internal::require(
      !tensor.defined() || !tensor._fw_grad(/*level=*/0).defined(), path,
      " has a forward-mode tangent, which a call can pass on only under NoGradGuard");
}

// The loss is joined as the last of the results.
void add_loss(Flattened& results, const Loss& loss) {
  results.parts.push_back({.kind = Flattened::Kind::kLoss, .path = "the loss", .loss = loss});
}

}  // namespace

Stages::Stages(Engine& engine, Ranks& ranks, CallKind kind, const Plan& plan, Scatterer& inputs,
               const ShardFunction& function)
    : engine_(engine),
      replicas_(engine.replicas()),
      ranks_(ranks),
      kind_(kind),
      plan_(plan),
      inputs_(inputs),
      function_(function),
      coverage_(engine.options().same_batch_on_all_ranks && !ranks.is_alone()
                    ? Coverage::kEverything
                    : Coverage::kTotals),
      run_(engine, ranks) {
  const auto failure = base_internal::attempt([&] { prepare(); });
  rows_by_rank_ = run_.begin(signature(), shards_, failure);
  if (coverage_ == Coverage::kTotals && ranks.shards().are_fixed()) check_dealt();
  engine.check_drift(ranks, must_match_);
}

void Stages::check_dealt() const {
  const std::vector<int64_t> own = inputs_.rows();
  if (own.size() < 2) return ranks_.shards().check_dealt(rows_by_rank_);
  const auto all = ranks_.all_gather("the sizes of the batches", own);
  for (size_t batch = 0; batch < own.size(); ++batch) {
    std::vector<int64_t> rows;
    for (const auto& of_rank : all) rows.push_back(of_rank[batch]);
    ranks_.shards().check_dealt(rows);
  }
}

// By the options and not by the batch, so that all ranks agree, and refusals come at once.
CountKnown Stages::when_count_is_known() const {
  if (plan_.whole_on) return CountKnown::kBeforeBackward;
  if (kind_ == CallKind::kAccumulate || engine_.has_micro_batches() || plan_.count_is_late)
    return CountKnown::kTooLate;
  return ranks_.shards().are_fixed() ? CountKnown::kOnRequest : CountKnown::kBeforeBackward;
}

ReplicaRange Stages::range_of_call() const {
  const device::Placement& placement = replicas_.placement();
  const bool is_free = plan_.is_frugal && plan_.split.is_even() && placement.whole_machine &&
                       replicas_.master_device().is_cpu() && coverage_ == Coverage::kTotals &&
                       !ranks_.shards().are_fixed();
  if (!is_free) return engine_.range(ranks_);
  return {.all = worthwhile_replicas(inputs_, replicas_.parameters(0), replicas_.size())};
}

void Stages::prepare() {
  if (trains() && !c10::GradMode::is_enabled()) {
    throw std::logic_error(
        "DataParallel::backward needs grad mode; use evaluate() to get a loss alone");
  }
  const auto& devices = replicas_.placement().devices;
  const int64_t micro_batch_rows = engine_.options().micro_batch_rows;
  const auto rows = inputs_.rows();
  const ReplicaRange range = range_of_call();
  shards_ = plan_shards(plan_, inputs_, range, devices, micro_batch_rows);
  if (ranks_.shards().are_fixed()) {
    inputs_.copy_pieces();
    if (coverage_ == Coverage::kTotals)
      keep_to_own_shards(shards_, plan_, rows, devices.size(), ranks_);
  }
  const std::vector whole = {inputs_.whole(0, devices[0])};
  // Somebody must give a graph to the results of an empty batch.
  if (kind_ == CallKind::kApply && whole[0].all_rows() == 0 && range.first == 0) shards_ = whole;
  may_divide_ = engine_.may_divide(ranks_) || caller_has_shard();

  if (range.all == 1 && !c10::GradMode::is_enabled() && engine_.ranks().is_alone()) {
    replicas_.refresh_master();
  } else {
    engine_.refresh(trains() ? Check::kIfWorthIt : Check::kAlways);
  }
  if (ranks_.is_alone() && !plan_.local) {
    if (trains()) engine_.check_trains_alone();
    check_may_normalise_alone(engine_.options(), replicas_.inventory(0));
  }
  if (engine_.check() && !Rehearsal::current())
    witness_ = engine_.check()->before({ranks_, kind_, plan_.split, inputs_, shards_, function_});
  note_buffers(replicas_);
  if (trains() && !plan_.local) owners_ = engine_.owners_of_gradients();
  for (const Argument& each : inputs_.arguments()) {
    if (coverage_ == Coverage::kEverything) must_match_.push_back({each.path, each.tensor});
  }
  if (trains() || (may_divide_ && c10::GradMode::is_enabled())) prepare_gradients();
  inputs_.cut(shards_.empty() ? whole : shards_, replicas_.placement().moves);
}

void Stages::prepare_gradients() {
  exits_.emplace();
  if (!trains()) ports_.add_parameters(replicas_.parameters(0));
  const bool same_batch = coverage_ == Coverage::kEverything;
  const bool same_whole = same_batch || ranks_.is_alone() || ranks_.shards().are_fixed();
  if (same_batch) inputs_.refuse_item_gradients();
  ports_.add_arguments(inputs_, shards_, same_batch, same_whole);
  if (!same_whole) common_leaves_.emplace();
  if (same_batch || ports_.ports.empty()) return;
  if (common_leaves_) {
    must_match_ = *common_leaves_ = find_common_leaves(
        inputs_.arguments(), Engine::parameters_with_group(ranks_), check_leaf_behind_rows);
    return;
  }
  for (const auto& [path, tensor, axis, batch] : inputs_.arguments()) {
    if (!axis && tensor.requires_grad()) must_match_.push_back({path, tensor});
  }
}

std::string Stages::signature() const {
  constexpr std::array kNames = {"forward() or apply()", "evaluate()", "backward()",
                                 "accumulate()"};
  std::string what =
      call_signature(ranks_, replicas_, kNames.at(static_cast<size_t>(kind_)), owners_);
  if (ranks_.is_alone()) return what;
  if (inputs_.batches() > 1) what += c10::str(", ", inputs_.batches(), " batches");
  for (const auto& [name, tensor] : must_match_)
    what += c10::str(", ", name, " ", tensor.sizes(),
                     tensor.requires_grad() && exits_ ? " with a gradient" : "");
  return exits_ && !trains() ? what + ", with gradients" : what;
}

// An idle rank runs its one shard by itself.
void Stages::run_shards(const std::function<void(ReplicaContext&)>& work) {
  const auto& shards = inputs_.shards();
  Ranks& ranks = shards_.empty() && !ranks_.is_alone() ? engine_.this_process() : ranks_;
  RendezvousOptions meetings = Run::meetings(shards, ranks);
  meetings.accumulates = kind_ == CallKind::kAccumulate;
  if (witness_) meetings.log = witness_->log();
  const Sharing sharing{.shards = shards,
                        .is_divided = shards.size() > 1 || meetings.obstacle || !ranks.is_alone() ||
                                      ranks.shards().are_fixed(),
                        .may_divide = may_divide_,
                        .exits = exits_ && !shards_.empty() ? &*exits_ : nullptr};
  ModelRun& model = model_.emplace(engine_, sharing);
  Guests& guests = guests_.emplace(engine_, sharing);
  values_.resize(shards.size());
  flattened_.resize(shards.size());
  {
    const auto unlink = c10::make_scope_exit([&] {
      if (exits_) exits_->unlink();
    });
    // All are linked before any runs, so that a function which strays into the master is noticed.
    if (sharing.exits) sharing.exits->link(replicas_, active_replicas(shards), /*is_guest=*/false);
    run_.on_shards(shards, meetings, [&](ReplicaContext& context) {
      context.guests = &guests;
      model.run(context, [&] { work(context); });
    });
  }
  inputs_.check_shared_unchanged();
  if (meetings.log) witness_->see(flattened_, run_.seed());
  model.merge_buffers(ranks);
  for (ModelRun* guest : guests.runs()) guest->merge_buffers(ranks);
}

Loss Stages::call_function(size_t shard, std::vector<Cut>* cuts) {
  ShardReader reader(inputs_, shard, cuts);
  const PlainScript plain_script;
  Loss loss;
  std::tie(loss, values_[shard]) = function_.run(reader);
  flattened_[shard] = function_.flatten(values_[shard]);
  if (shard == 0 && witness_ && witness_->log()) witness_->log()->is_open = false;
  return loss;
}

// Many models cannot take an empty batch, so it is run only for the sake of the results.
void Stages::run_without_rows() {
  if (function_.blank) {
    values_ = {function_.blank};
    flattened_ = {function_.flatten(function_.blank)};
    if (!ranks_.is_alone() || (trains() && flattened_[0].parts.empty())) return;
  }
  // The function must not hook the caller's own tensors.
  std::vector<Cut> cuts;
  run_shards([&](ReplicaContext& /*context*/) { call_function(0, &cuts); });
}

std::vector<ShardGraph> Stages::make_graphs() {
  const uint64_t call = exits_->call();
  for (const Argument& each : inputs_.arguments()) check_no_tangent(each.path, each.tensor);
  std::vector graphs(shards_.size(), ShardGraph(call));
  run_shards([&](ReplicaContext& context) {
    ShardGraph& graph = graphs[context.shard] = ShardGraph(call);
    call_function(context.shard, &graph.cuts);
    for (const auto& part : flattened_[context.shard].parts)
      check_no_tangent(part.path, part.tensor);
    graph.results = result_edges(flattened_[context.shard]);
    graph.close(context);
  });
  for (const ShardGraph& graph : graphs) {
    for (const Cut& cut : graph.cuts) {
      if (cut.is_reached && cut.argument) ports_.mark_used({.argument = cut.argument});
      if (cut.is_reached && !cut.argument) ports_.add_edge(ranks_, cut.item);
    }
    for (const auto& exit : graph.exits) ports_.add_edge(ranks_, as_exit(*exit.function)->to.edge);
  }
  return graphs;
}

void Stages::differentiate(Sums& sums, Reduction* reduction) {
  const uint64_t call = exits_->call();
  const CountKnown count = when_count_is_known();
  const double all_rows = std::accumulate(rows_by_rank_.begin(), rows_by_rank_.end(), 0.0);
  const auto& parameters = replicas_.parameters(0);
  outside_.resize(shards_.size());
  run_shards([&](ReplicaContext& context) {
    const size_t shard = context.shard;
    const bool reports = reduction && reduction->wants_pass(is_last_of_replica(shards_, shard));
    ShardGraph graph(call);
    ShardBackward backward(
        context, graph,
        ParameterSums{parameters, sums.gradients[context.replica], reports ? reduction : nullptr});
    const Loss loss = checked_for_training(call_function(shard, &graph.cuts));
    graph.results = {edge_of(loss.sum)};
    graph.close(context);
    outside_[shard] =
        backward.of_loss(loss, count, all_rows / static_cast<double>(shards_[shard].all_rows()));
    find_captured(outside_[shard], graph, inputs_, flattened_[shard]);
    add_loss(flattened_[shard], loss);
  });
  check_captured_leaves(shards_, outside_);
  for (const auto& of_shard : outside_) {
    for (const OutsideGradient& each : of_shard) {
      const auto& edge = each.to.edge;
      if (edge.is_valid() && !ports_.add_edge(ranks_, edge) && each.is_captured)
        refuse_captured(edge);
    }
  }
  ports_.check_keeps_bits(ranks_);
}

Results Stages::join(bool detach) {
  std::vector<Origin> origins;
  for (const Shard& shard : inputs_.shards()) origins.push_back({shard.replica, shard.rows()});
  GatherOptions options{.keep_on_host = true,
                        .pad_value = engine_.options().pad_value,
                        .detach = detach,
                        .contiguous = ranks_.shards().are_fixed()};
  if (replicas_.placement().moves) options.device = replicas_.master_device();
  Results results{std::move(values_), Gatherer(flattened_, std::move(origins), options)};
  check_results_can_travel(ranks_, *results.gatherer, coverage_);
  return results;
}

// Unless it throws, the ranks have the same buffers and totals afterwards.
Run::News Stages::end(const std::exception_ptr& failure, Results& results, Reduction* reduction) {
  const auto guests = guest_runs();
  const bool has_outside =
      trains() ? !std::ranges::all_of(outside_, std::ranges::empty) : ports_.has_used();
  const Run::News news = run_.end(failure, {!guests.empty(), has_outside}, reduction);
  try {
    share_buffers(replicas_, ranks_, engine_.options().batch_norm, rows_by_rank_);
    if (news.had_guests) share_buffers_of_guests(guests, ranks_, rows_by_rank_);
    guests_.reset();
    cover_all_ranks(ranks_, *results.gatherer, coverage_, /*idle=*/shards_.empty());
  } catch (...) {
    if (reduction) reduction->abandon();
    throw;
  }
  if (news.has_outside_gradients && !common_leaves_) ports_.share_used(ranks_);
  return news;
}

// Makes the checks that must wait for the caller's backward pass.
void Stages::watch_backward(const Results& results) {
  const auto is_trained = [](const Argument& each) {
    return !each.axis && each.tensor.requires_grad();
  };
  const bool trains_alone =
      ranks_.is_alone() && !plan_.local &&
      (std::ranges::any_of(replicas_.parameters(0), &at::Tensor::requires_grad) ||
       std::ranges::any_of(inputs_.arguments(), is_trained));
  const auto check = [versions = inputs_.version_watch(), trains_alone,
                      weak = engine_.weak_from_this()] {
    if (versions) versions();
    // autograd::grad, which names the gradients that it wants, leaves the parameters alone.
    if (!trains_alone || ranks_will_add_gradients() ||
        !torch::autograd::get_current_graph_task_exec_info()->empty())
      return;
    if (const auto engine = weak.lock()) engine->check_trains_alone();
  };
  const torch::autograd::Node* watched = nullptr;
  for (const Joined& part : results.gatherer->joined) {
    torch::autograd::Node* node = part.tensor.defined() ? part.tensor.grad_fn().get() : nullptr;
    if (node && node != std::exchange(watched, node)) before_backward(*node, check);
  }
}

bool Stages::has_left_trace() {
  return inputs_.was_changed() || (model_ && model_->has_written_buffers()) ||
         std::ranges::any_of(guest_runs(), &ModelRun::has_written_buffers);
}

Results Stages::run_forward() {
  Results results;
  std::vector<ShardGraph> graphs;
  std::vector engines = {engine_.shared_from_this()};
  const auto failure = base_internal::attempt([&] {
    if (shards_.empty()) {
      run_without_rows();
    } else if (exits_) {
      graphs = make_graphs();
      for (const ModelRun* guest : guest_runs())
        engines.push_back(guest->engine().shared_from_this());
    } else {
      run_shards([&](ReplicaContext& context) { call_function(context.shard, nullptr); });
    }
    results = join(/*detach=*/exits_.has_value() || kind_ == CallKind::kEvaluate);
  });
  end(failure, results, nullptr);
  if (kind_ == CallKind::kEvaluate) return results;
  if (exits_) {
    ports_.drop_unused_arguments();
    attach_results({std::move(engines), ranks_, "call " + std::to_string(engine_.calls()), shards_,
                    std::move(*exits_), std::move(graphs), std::move(ports_)},
                   *results.gatherer);
  }
  if (c10::GradMode::is_enabled()) watch_backward(results);
  return results;
}

Results Stages::run_backward(Sums& sums) {
  sums.are_divided = when_count_is_known() == CountKnown::kBeforeBackward;
  sums.has_whole_gradients =
      kind_ == CallKind::kAccumulate && owners_.empty() && !ranks_.shards().are_fixed();
  std::optional<Reduction> own;
  if (!sums.has_whole_gradients) {
    own.emplace(flow_of(engine_, ranks_, shards_, trainable_parameters(replicas_), owners_),
                engine_.workers(), sums.gradients);
  }
  Reduction* const reduction = own ? &*own : nullptr;
  Results extras;
  const auto failure = base_internal::attempt([&] {
    shards_.empty() ? run_without_rows() : differentiate(sums, reduction);
    if (shards_.empty()) add_loss(flattened_[0], blank_loss(replicas_));
    extras = join(/*detach=*/true);
  });
  const Run::News news = end(failure, extras, reduction);
  if (reduction) sums.reduced = reduction->finish();

  const Joined& loss = extras.gatherer->joined.back();
  sums.loss = {loss.tensor, loss.count};
  if (!loss.differentiable && loss.count.number() > 0)
    throw std::logic_error("dp::Loss::sum does not depend on anything that requires a gradient");
  if (!news.has_outside_gradients) return extras;
  auto totals = ports_.join(engine_, ranks_, ports_.outside, shards_, std::move(outside_));
  for (size_t i = 0; i < totals.size(); ++i) {
    if (totals[i].defined()) sums.outside.push_back({{ports_.outside[i]}, std::move(totals[i])});
  }
  sums.common = common_leaves_;
  return extras;
}

}  // namespace tutti::dp::internal
