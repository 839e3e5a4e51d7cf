#include "tutti/dp/internal/check/trial.h"

#include <ATen/Functions.h>
#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <utility>

#include "tutti/dp/internal/check/draws.h"
#include "tutti/dp/internal/tensors/graph.h"
#include "tutti/internal/base/errors.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/base/require.h"

namespace tutti::dp::internal {
namespace {

using Aspect = Observed::Kind;

thread_local bool is_in_function = false;

class TrialBench final : public Bench, public OperatorListener {
 public:
  TrialBench(Engine& wrapper, const Terms& terms, const Trial& trial, int probe,
             const Tracer& tracer)
      : Bench(wrapper, terms),
        trial_(trial),
        probe_(probe),
        tracer_(tracer),
        model_(engines()[0]->replicas().inventory(0)) {}

  uint64_t seed() const override { return probe_; }
  bool draws_alike() const override { return true; }

  void draw(const c10::OperatorHandle& op, torch::jit::Stack& stack,
            const std::function<void()>& run) override {
    const bool is_mask = draws_mask(op);
    if (!is_mask) has_drawn_values = true;
    // A loop may be waiting for another value. Masks are many, and rarely drawn in such a loop.
    if ((draws_left -= is_mask ? 1 : 20) < 0 || (!is_mask && trial_.draws_freely)) return run();
    draw_alike(op, stack, run, trial_.number, probe_);
  }

  void hear(const Operator& op) override {
    if (tracer_ && is_in_function) tracer_(op, model_);
    const double step = probe_ > 0 ? disturb(op, probe_) : 0;
    for (double known = coarsest_step;
         known < step && !coarsest_step.compare_exchange_weak(known, step);) {
    }
  }

  std::atomic<double> coarsest_step = 0;
  std::atomic<int64_t> draws_left = 10000;
  std::atomic<bool> has_drawn_values = false;

 private:
  const Trial& trial_;
  const int probe_;
  const Tracer& tracer_;
  const Inventory& model_;
};

struct ShardResults {
  // Keeps the items of `joinable` alive.
  Value value;
  Flattened joinable;
  // The shards need not agree on these, since the first one's are compared with the whole batch's.
  std::vector<Observed> unmarked{};
};

void sort_results(ShardResults& results, const Subject& subject, const Trial& trial,
                  const Shard& shard) {
  for (Flattened::Part& part : results.joinable.parts) {
    // A note takes its place, so that shards which sort it otherwise cannot be joined.
    const auto set_aside = [&](const at::Tensor& value) {
      results.unmarked.emplace_back(Aspect::kUnmarked, name_of(part.path), value);
      part = {.kind = Flattened::Kind::kNote, .path = part.path, .note = "no rows"};
    };
    Rule& rule = part.rule;
    const at::Tensor& tensor = part.tensor;
    if (part.kind == Flattened::Kind::kNote &&
        std::ranges::count(results.joinable.numbers, part.path) > 0) {
      set_aside(at::scalar_tensor(std::strtod(part.note.c_str(), nullptr), at::kFloat));
    } else if (tensor.defined() && !rule.shared && !rule.sum) {
      const auto has_rows_on = [&](int64_t axis) {
        return tensor.dim() > axis &&
               std::ranges::count(shard.spans, tensor.size(axis), &Span::rows) > 0;
      };
      if (trial.axis) rule.axis = has_rows_on(*trial.axis) ? trial.axis : std::nullopt;
      if (subject.pads_all && !rule.pad) rule.pad = 0;
      if (!rule.axis &&
          (!has_rows_on(0) || std::ranges::count(trial.without_rows, name_of(part.path)) > 0))
        set_aside(tensor);
    }
  }
}

// With `loss_as_result`, it is for apply() although the subject has a loss.
ShardFunction function_for(TrialBench& bench, const Subject& subject, const Trial& trial,
                           bool loss_as_result) {
  const auto run = [&, loss_as_result](ShardReader& reader) {
    is_in_function = true;
    const auto leave = c10::make_scope_exit([] { is_in_function = false; });
    auto [loss, value] = bench.run(subject.function, reader);
    is_in_function = false;
    auto results =
        std::make_shared<ShardResults>(ShardResults{value, subject.function.flatten(value)});
    sort_results(*results, subject, trial, reader.shard());
    if (loss_as_result)
      results->joinable.parts.push_back(
          {.kind = Flattened::Kind::kLoss, .path = "the loss", .loss = checked(loss)});
    return std::pair(std::move(loss), Value(std::move(results)));
  };
  const auto flatten = [](const Value& value) {
    return static_cast<const ShardResults*>(value.get())->joinable;
  };
  return {.run = run, .flatten = flatten, .blank = {}, .identity = {}};
}

at::Tensor value_of(const Joined& part) {
  return part.kind == Joined::Kind::kLoss ? Loss{part.tensor, part.count}.mean() : part.tensor;
}

void observe_results(const Results& results, Outcome& outcome) {
  for (const Joined& part : results.gatherer->joined) {
    if (!part.tensor.defined()) continue;
    const bool is_loss = part.kind == Joined::Kind::kLoss;
    outcome.values.emplace_back(is_loss ? Aspect::kLoss : Aspect::kResult, name_of(part.path),
                                value_of(part),
                                part.kind == Joined::Kind::kRows ? part.rule.pad : std::nullopt);
  }
  const auto unmarked = [](const Value& value) -> const auto& {
    return static_cast<const ShardResults*>(value.get())->unmarked;
  };
  const auto& first = unmarked(results.values.front());
  outcome.values.insert(outcome.values.end(), first.begin(), first.end());
  outcome.shards_disagree = !std::ranges::equal(
      first, unmarked(results.values.back()),
      [](const Observed& a, const Observed& b) { return a.distance_to(b) == 0; });
  std::ranges::stable_sort(outcome.values, {}, &Observed::kind);
}

NamedTensors tensors_of(const Bench& bench, NamedTensors Inventory::* list) {
  NamedTensors all;
  const auto engines = bench.engines();
  for (size_t model = 0; model < engines.size(); ++model) {
    const auto& [names, tensors] = engines[model]->replicas().inventory(0).*list;
    for (size_t i = 0; i < names.size(); ++i) {
      all.names.push_back("'" + names[i] + (model == 0 ? "'" : "' of another wrapper"));
      all.tensors.push_back(tensors[i]);
    }
  }
  return all;
}

// Of a fixed projection of the results, since their plain sum is often constant. One device would
// have gradients where shards have padding.
Gradients projected_gradients(const Results& results, const std::vector<at::Tensor>& leaves) {
  torch::autograd::edge_list roots;
  std::vector<at::Tensor> seeds;
  for (const Joined& part : results.gatherer->joined) {
    if (!part.tensor.defined() || !part.tensor.requires_grad() || part.rule.pad) continue;
    const at::Tensor value = value_of(part).to_dense();
    roots.push_back(edge_of(value));
    seeds.push_back(at::arange(value.numel(), at::TensorOptions(value.device()).dtype(at::kFloat))
                        .mul_(1.7)
                        .cos_()
                        .view(value.sizes())
                        .to(value.scalar_type()));
  }
  Gradients all(leaves.size());
  const auto wanted = edges_of(leaves);
  if (roots.empty() || wanted.empty()) return all;
  const PausedHooks paused(leaves);
  const CallerRunsBackward here;
  auto found = gradients_at(wanted, roots, seeds, /*keep_graph=*/false);
  for (size_t i = 0, next = 0; i < leaves.size(); ++i) {
    if (leaves[i].requires_grad()) all[i] = std::move(found[next++]);
  }
  return all;
}

// `leaves` begin with the wrapper's parameters.
Gradients gradients_in(Sums& sums, const std::vector<at::Tensor>& leaves) {
  Gradients all = std::move(sums.reduced);
  all.resize(leaves.size());
  for (const OutsideGradient& each : sums.outside) {
    const at::Tensor leaf = leaf_of(*each.to.edge.function);
    for (size_t i = 0; i < leaves.size(); ++i) {
      if (leaves[i].is_same(leaf)) all[i] = each.gradient;
    }
  }
  return all;
}

void run_trial(const Subject& subject, const Trial& trial, const Plan& plan, TrialBench& bench,
               Outcome& outcome) {
  Engine& engine = *bench.engines()[0];
  Scatterer inputs = excerpt_for(subject.inputs, trial);
  inputs.set_first_model(bench.first_model());
  const bool trains =
      subject.has_loss && trial.has_gradients &&
      std::ranges::any_of(engine.replicas().parameters(0), &at::Tensor::requires_grad);
  const ShardFunction function = function_for(bench, subject, trial, subject.has_loss && !trains);
  Sums sums(engine.replicas().size());
  const Results results = trains ? trial_step(engine, plan, inputs, function, sums).extras
                                 : apply_step(engine, plan, inputs, function);
  observe_results(results, outcome);

  if (trial.has_gradients) {
    auto [names, leaves] = tensors_of(bench, &Inventory::parameters);
    for (const Argument& argument : inputs.arguments()) {
      names.push_back(argument.path);
      leaves.push_back(argument.tensor);
    }
    const Gradients gradients =
        trains ? gradients_in(sums, leaves) : projected_gradients(results, leaves);
    for (size_t i = 0; i < leaves.size(); ++i) {
      if (leaves[i].requires_grad())
        outcome.values.emplace_back(Aspect::kGradient, "the gradient of " + names[i], gradients[i]);
    }
  }
  const auto [names, buffers] = tensors_of(bench, &Inventory::buffers);
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (is_copied(buffers[i]))
      outcome.values.emplace_back(Aspect::kBuffer, "the buffer " + names[i], buffers[i]);
  }
}

Outcome observe_whole(const Subject& subject, const Trial& trial, int probe) {
  // The spares take turns, so that members in which they have come to differ count as noise.
  const size_t replica = trial.terms.on_spares ? probe % 2 : 0;
  // So does a state that a run leaves to the next one of as many rows.
  if (probe == 2) observe(subject, trial, replica);
  if (probe == 0 && trial.number == 0) {
    // What the function draws once and keeps, as in a static variable, must be truly random.
    Trial first = trial;
    first.draws_freely = true;
    if (Outcome outcome = observe(subject, first, replica); !outcome.has_drawn_values)
      return outcome;
  }
  return observe(subject, trial, replica, probe);
}

bool has_weights_of(const Engine& wrapper, int64_t most_bytes) {
  return std::ranges::any_of(wrapper.replicas().parameters(0), [&](const at::Tensor& each) {
    return each.is_floating_point() && each.element_size() <= most_bytes;
  });
}

}  // namespace

size_t leader_of(const Scatterer& inputs) {
  const std::vector<int64_t> rows = inputs.rows();
  return std::ranges::max_element(rows) - rows.begin();
}

Scatterer excerpt_for(const Scatterer& inputs, const Trial& trial) {
  std::vector<Argument> arguments = inputs.arguments();
  std::vector<Span> spans;
  for (const Sample& sample : trial.samples) spans.push_back({sample.begin, sample.rows});
  for (auto& [path, tensor, axis, batch] : arguments) {
    const bool needs_gradient = tensor.requires_grad() && c10::GradMode::is_enabled();
    if (axis && trial.axis) axis = tensor.dim() > *trial.axis ? *trial.axis : 0;
    tensor = tensor.detach();
    if (axis) {
      const auto [begin, rows] = spans[batch];
      tensor = is_dense(tensor)
                   ? tensor.narrow(*axis, begin, rows)
                   : tensor.index_select(*axis, at::arange(begin, begin + rows, tensor.device()));
    }
    tensor = widened(tensor, trial.terms.width).detach();
    if (needs_gradient) tensor.requires_grad_();
  }
  return inputs.excerpt(std::move(arguments), spans);
}

Outcome observe(const Subject& subject, const Trial& trial, std::optional<size_t> whole_on,
                int probe, const Tracer& tracer) {
  std::vector<Split> splits;
  for (const auto& [begin, rows, first] : trial.samples)
    splits.push_back(trial.terms.on_spares ? Split::sizes({first, rows - first}) : Split());
  const Plan plan{.split = splits[0],
                  .further_splits = {splits.begin() + 1, splits.end()},
                  .whole_on = whole_on,
                  .local = true,
                  .count_is_late = subject.count_is_late};
  Outcome outcome;
  outcome.failure = base_internal::attempt([&] {
    Bench::Terms terms = trial.terms;
    if (!trial.has_gradients && c10::GradMode::is_enabled())
      terms.trainable = Bench::Trainable::kHollow;
    const c10::AutoGradMode grad_mode(trial.has_gradients);
    std::optional<base_internal::NoAutocast> no_autocast;
    if (trial.terms.width) no_autocast.emplace();
    TrialBench bench(subject.wrapper, terms, trial, probe, tracer);
    std::optional<OperatorWatch> watch;
    if (probe > 0 || tracer) watch.emplace();
    const auto note =
        c10::make_scope_exit([&] { outcome.has_drawn_values = bench.has_drawn_values; });
    run_trial(subject, trial, plan, bench, outcome);
    base_internal::require(bench.draws_left >= 0, "the function draws too often to be compared");
    outcome.coarsest_step = bench.coarsest_step;
  });
  return outcome;
}

Verdict compare(const Subject& subject, const Trial& trial, int probes) {
  Trial informed = trial;
  const auto whole = [&](int probe) {
    Outcome outcome = observe_whole(subject, trial, probe);
    for (const Observed& each : outcome.values) {
      if (probe == 0 && each.kind == Aspect::kUnmarked) informed.without_rows.push_back(each.name);
    }
    return outcome;
  };
  const auto divided = [&](int probe) { return observe(subject, informed, std::nullopt, probe); };
  std::vector<int64_t> all, firsts, seconds;
  for (const auto& [begin, rows, first] : trial.samples) {
    all.push_back(rows);
    firsts.push_back(first);
    seconds.push_back(rows - first);
  }
  const std::string cut = trial.terms.on_spares ? "in shards of " + c10::Join(" + ", firsts) +
                                                      " and " + c10::Join(" + ", seconds)
                                                : "on the replicas";
  return judge(whole, divided, probes,
               {"for " + c10::Join(" + ", all) + " rows on one device", cut});
}

bool is_coarse(const Engine& wrapper) {
  return has_weights_of(wrapper, 2) ||
         !c10::impl::tls_is_dispatch_keyset_excluded(c10::autocast_dispatch_keyset);
}

Verdict settle(const Subject& subject, Trial& trial) {
  using enum Verdict::Kind;
  const Engine& wrapper = subject.wrapper;
  const bool may_widen = trial.terms.on_spares && is_small(wrapper);
  if (is_coarse(wrapper) && (may_widen || !has_weights_of(wrapper, 2)))
    trial.terms.width = at::kFloat;
  Verdict verdict = compare(subject, trial, 1);
  // A function may name its types.
  if (verdict.kind == kUnknown && std::exchange(trial.terms.width, std::nullopt))
    verdict = compare(subject, trial, 1);
  if (verdict.kind == kSame || verdict.kind == kUnknown) return verdict;

  if (may_widen && has_weights_of(wrapper, 4)) {
    const auto before = std::exchange(trial.terms.width, at::kDouble);
    if (Verdict exact = compare(subject, trial, kProbesToBeSure); exact.kind != kUnknown)
      return exact;
    trial.terms.width = before;
  }
  return verdict.kind == kDiffers ? compare(subject, trial, kProbesToBeSure) : verdict;
}

}  // namespace tutti::dp::internal
