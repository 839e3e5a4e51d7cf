#include "tutti/dp/verify.h"

#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <cstring>
#include <optional>

#include "tutti/dp/internal/replicas/random_state.h"
#include "tutti/dp/internal/workers/refusal.h"
#include "tutti/internal/base/errors.h"

namespace tutti::dp::internal {
namespace {

struct Finding {
  std::string problem;
  std::string cause;
};

// A split run, or what it threw.
struct Attempt {
  Outcome outcome;
  std::exception_ptr failure;
};

Attempt try_split(Engine& engine, const Subject& subject, Path path) {
  Attempt split;
  split.failure =
      base_internal::attempt([&] { split.outcome = observe(engine, subject, path, std::nullopt); });
  return split;
}

// Tutti's own refusals know their cause.
std::optional<Finding> refusal_in(const std::exception_ptr& failure) {
  try {
    if (failure) std::rethrow_exception(failure);
  } catch (const ReplicaError& error) {
    return refusal_in(error.cause());
  } catch (const Refusal& refusal) {
    return Finding{c10::str("the split run fails, since ", refusal.what()), refusal.cause()};
  } catch (...) {  // NOLINT(bugprone-empty-catch): the caller has other ways to explain it.
  }
  return std::nullopt;
}

bool has_training_batch_norm(const Inventory& inventory) {
  return std::ranges::any_of(inventory.modules,
                             [](const auto* module) {
                               return module->is_training() &&
                                      module->name().find("BatchNorm") != std::string::npos;
                             }) ||
         (inventory.modules.empty() && inventory.training[0] &&
          std::ranges::any_of(inventory.buffers.names,
                              [](const auto& name) { return name.ends_with("running_mean"); }));
}

// Rules causes out by experiment, one at a time.
std::string likely_cause(Engine& engine, const Subject& subject, Path path,
                         const Outcome& reference, const Attempt& split) {
  if (Differences(reference, observe(engine, subject, path, 0))) {
    return "dropout or another random layer, or a plain member that forward changes: two runs on "
           "one device differ too. Call eval() or turn dropout off, and verify again";
  }
  for (size_t replica = 1; replica < engine.replicas().size(); ++replica) {
    try {
      if (!Differences(reference, observe(engine, subject, path, replica))) continue;
    } catch (const ReplicaError&) {  // NOLINT(bugprone-empty-catch): failing is differing.
    }
    return c10::str("a loose tensor or plain member: replica ", replica,
                    " disagrees with the master even on the whole batch. Pass tensors to "
                    "register_buffer, and set members with for_each_replica");
  }
  if (engine.options().batch_norm == BatchNorm::kPerShard &&
      has_training_batch_norm(engine.replicas().inventory(0))) {
    return "per-shard BatchNorm. Set Options::batch_norm to dp::BatchNorm::kWholeBatch";
  }
  if (!split.failure) {
    const Differences found(reference, split.outcome);
    if (!found.output.empty() && !split.outcome.unmarked.empty()) {
      return "a result without a marker, for which one shard's value was taken. Return a total or "
             "a count as dp::sum";
    }
    if (found.output.empty() && found.gradient.empty()) {
      return "a buffer that is updated from the rows, of which only the first shard's write is "
             "kept. Compute the update with dp::all_reduce";
    }
  }
  return "dependence on padding or batch mates: every replica is right on the whole batch, so a "
         "row's result depends on the other rows. Look for a mean, maximum or longest length over "
         "the batch, or for an argument that needs dp::shared. Mask the padding, or use "
         "dp::all_reduce";
}

std::optional<Finding> judge(Engine& engine, const Subject& subject, Path path,
                             const Outcome& reference, const Attempt& split) {
  const std::string problem =
      split.failure ? "the split run fails. " + base_internal::message_of(split.failure)
                    : Differences(reference, split.outcome).text();
  if (problem.empty()) return std::nullopt;
  return Finding{problem, likely_cause(engine, subject, path, reference, split)};
}

// In this process. `text` gets what was found to agree.
std::optional<Finding> compare_replicas(Engine& engine, const Subject& subject, std::string& text) {
  // The split runs come first, since they refuse what would change the master for good.
  const bool may_train = subject.backward && c10::GradMode::is_enabled();
  const Attempt trained = may_train ? try_split(engine, subject, Path::kBackward) : Attempt();
  if (auto finding = refusal_in(trained.failure)) return finding;
  const Attempt applied = try_split(engine, subject, Path::kApply);
  const bool has_trained = may_train && !trained.failure;
  if (auto finding = refusal_in(applied.failure); finding && !has_trained) return finding;

  if (has_trained) {
    const auto reference = observe(engine, subject, Path::kBackward, 0);
    if (auto finding = judge(engine, subject, Path::kBackward, reference, trained)) return finding;
    // An error is no wrong answer, and a function that trains need not work under apply().
    if (applied.failure) {
      text = " under backward(). Under apply() the function is an error: " +
             base_internal::message_of(applied.failure);
      return std::nullopt;
    }
  }
  const auto reference = observe(engine, subject, Path::kApply, 0);
  if (auto finding = judge(engine, subject, Path::kApply, reference, applied)) return finding;
  if (trained.failure && reference.trains)
    return judge(engine, subject, Path::kApply, reference, trained);
  text = has_trained ? ", under both apply() and backward()" : "";
  return std::nullopt;
}

// `text` gets what was found to agree.
std::optional<Finding> compare_ranks(Engine& engine, std::string& text) {
  if (Advice::lacks_group(engine.options()))
    text = " This process is one of several ranks, but the wrapper was not given the group.";
  if (engine.ranks().is_alone()) return std::nullopt;
  const auto held = engine.lock(engine.ranks());
  const auto& [names, tensors] = engine.replicas().inventory(0).parameters;
  std::vector<Term> parameters;
  for (size_t i = 0; i < names.size(); ++i) parameters.push_back({names[i], tensors[i]});
  const auto values = fingerprints(parameters, engine.ranks().device()).cpu();
  const std::string own(static_cast<const char*>(values.data_ptr()), values.nbytes());
  const auto numbers = [](const std::string& bytes) {
    std::vector<double> list(bytes.size() / sizeof(double));
    std::memcpy(list.data(), bytes.data(), list.size() * sizeof(double));
    return list;
  };
  // The last byte keeps a model without parameters from looking absent.
  const auto all = engine.ranks().control().gather_from_those_present(own + '.');
  for (size_t rank = 0; rank < all.size(); ++rank) {
    if (!all[rank]) continue;
    const auto place =
        first_drifted(numbers(own), numbers(*all[rank]), drift_tolerances(parameters));
    if (!place) continue;
    return Finding{c10::str("the parameter '", names[*place], "' differs between rank ",
                            engine.options().group.rank(), " and rank ", rank),
                   "weights that were changed on one rank, or training through forward() without "
                   "Options::same_batch_on_all_ranks"};
  }
  const auto present =
      std::ranges::count_if(all, [](const auto& each) { return each.has_value(); });
  text = present == 1 ? " No other rank called verify(), so the ranks were not compared."
                      : c10::str(" The weights agree on ", present, " of ", all.size(), " ranks.");
  return std::nullopt;
}

Report disagreement(const std::string& who, const Finding& finding) {
  return {.agrees = false,
          .text = c10::str(who, " disagree: ", finding.problem,
                           finding.problem.ends_with('.') ? "" : ".", "\nThe likely cause is ",
                           finding.cause, ".")};
}

}  // namespace

Report verify(Engine& engine, const Subject& subject) {
  engine.for_each_replica([](size_t) {});
  std::string of_ranks;
  if (const auto finding = compare_ranks(engine, of_ranks))
    return disagreement("The ranks", *finding);

  const RandomState random(engine.replicas().device_group().devices());
  const auto restore = c10::make_scope_exit([&] { random.restore(); });
  const size_t count = engine.replicas().size();
  const auto who = c10::str("One device and ", count, count == 1 ? " replica" : " replicas");
  std::string of_replicas;
  if (const auto finding = compare_replicas(engine, subject, of_replicas))
    return disagreement(who, *finding);
  return {.agrees = true,
          .text = c10::str(who, " agree on every result, gradient and buffer", of_replicas, ".",
                           of_ranks)};
}

}  // namespace tutti::dp::internal
