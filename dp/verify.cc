#include "tutti/dp/verify.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "tutti/dp/internal/check/causes.h"
#include "tutti/dp/internal/check/spares.h"
#include "tutti/dp/internal/engine/mistakes.h"
#include "tutti/dp/internal/workers/refusal.h"
#include "tutti/internal/base/errors.h"

namespace tutti::dp::internal {
namespace {

using enum Verdict::Kind;

// Tutti's own refusals know their cause.
std::optional<Finding> refusal_in(const std::exception_ptr& failure) {
  try {
    if (failure) std::rethrow_exception(failure);
  } catch (const ReplicaError& error) {
    return refusal_in(error.cause());
  } catch (const Refusal& refusal) {
    return Finding{c10::str("the split run fails, since ", refusal.what()),
                   c10::str("The cause is ", refusal.cause(), ".")};
  } catch (...) {  // NOLINT(bugprone-empty-catch): the caller has other ways to explain it.
  }
  return std::nullopt;
}

std::exception_ptr failure_in(const Verdict& verdict) {
  return verdict.one.failure ? verdict.one.failure : verdict.many.failure;
}

// Real replicas show what spares cannot: their devices, their members and per-shard BatchNorm.
std::optional<Finding> try_replicas(const Subject& subject, Trial trial, bool spares_agree) {
  for (size_t replica = 1; replica < subject.wrapper.replicas().size(); ++replica) {
    const Verdict verdict = compare_replicas(subject, trial, replica);
    if (auto finding = refusal_in(failure_in(verdict))) return finding;
    if (verdict.one.failure) std::rethrow_exception(verdict.one.failure);
    if (verdict.kind == kDiffers) return Finding{verdict.text, kStaleMember};
    if (!verdict.many.failure) continue;
    return Finding{"only the master can run it. " + base_internal::message_of(verdict.many.failure),
                   "The likely cause is a loose tensor. Pass it to register_buffer, or as an "
                   "argument with dp::shared."};
  }
  trial.terms = {.on_spares = false};
  const Verdict verdict = settle(subject, trial);
  if (auto finding = refusal_in(failure_in(verdict))) return finding;
  if (verdict.one.failure) std::rethrow_exception(verdict.one.failure);
  if (verdict.many.failure)
    return Finding{"the split run fails", base_internal::message_of(verdict.many.failure)};
  if (verdict.kind != kDiffers) return std::nullopt;
  Finding finding = explain(subject, trial, verdict);
  if (subject.wrapper.options().batch_norm == BatchNorm::kPerShard) {
    finding.cause =
        "The likely cause is per-shard BatchNorm. Set Options::batch_norm to "
        "dp::BatchNorm::kWholeBatch." +
        (spares_agree ? "" : " " + finding.cause);
  }
  return finding;
}

// `is_noisy` is set if the function does not repeat itself well enough to tell.
std::optional<Finding> try_all_rows(const Subject& subject, bool& is_noisy) {
  Trial all{.samples = {},
            .leader = leader_of(subject.inputs),
            .has_gradients = c10::GradMode::is_enabled(),
            .terms = {.trainable = Bench::Trainable::kAll}};
  for (const int64_t rows : subject.inputs.rows())
    all.samples.push_back({.rows = rows, .first = rows - rows / 3});
  const int64_t most = all.lead().rows;
  all.lead().first = std::max<int64_t>(most / 3, std::min<int64_t>(most - 1, 2));
  Spares* spares = Spares::of(subject.wrapper);
  if (!spares) return try_replicas(subject, all, /*spares_agree=*/false);

  Trial trial = all;
  const Verdict verdict = settle(subject, trial);
  if (auto finding = refusal_in(failure_in(verdict))) return finding;
  if (verdict.kind == kDiffers) return explain(subject, trial, verdict);
  is_noisy |= verdict.kind == kNoisy;
  const bool leaves_no_trace =
      verdict.kind == kSame && spares->are_unchanged() &&
      !base_internal::attempt([&] { spares->engine().replicas().check_buffer_handles(); });
  if (verdict.kind != kUnknown && !leaves_no_trace && spares->notice_edits() == 0)
    return std::nullopt;
  return try_replicas(subject, all, verdict.kind != kUnknown);
}

// The function for backward(), whose loss is its first result.
ShardFunction for_training(const ShardFunction& function) {
  ShardFunction training = function;
  training.run = [&](ShardReader& reader) {
    const Value value = function.run(reader).second;
    return std::pair(function.flatten(value).parts[0].loss, value);
  };
  training.flatten = [&](const Value& value) {
    Flattened results = function.flatten(value);
    results.parts.erase(results.parts.begin());
    return results;
  };
  return training;
}

// In this process. `text` gets what was found to agree.
std::optional<Finding> compare_ways(const Subject& applied, bool has_loss, std::string& text) {
  bool is_noisy = false;
  std::optional<Finding> finding;
  if (!has_loss || !c10::GradMode::is_enabled()) {
    finding = try_all_rows(applied, is_noisy);
  } else {
    const ShardFunction training = for_training(applied.function);
    finding = try_all_rows({applied.wrapper, applied.inputs, training, /*has_loss=*/true,
                            applied.wrapper.has_micro_batches()},
                           is_noisy);
    if (finding) return finding;
    // An error is no wrong answer, and a function that trains need not work under apply().
    const auto failure = base_internal::attempt([&] { finding = try_all_rows(applied, is_noisy); });
    text = failure ? " under backward(). Under apply() the function is an error: " +
                         base_internal::message_of(failure)
                   : ", under both apply() and backward()";
  }
  if (is_noisy) text += ", as far as the function agrees with itself from run to run";
  return finding;
}

// `text` gets what was found to agree.
std::optional<Finding> compare_ranks(Engine& engine, std::string& text) {
  if (lacks_group(engine.options()))
    text = " This process is one of several ranks, but the wrapper was not given the group.";
  if (engine.ranks().is_alone()) return std::nullopt;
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
                   "The likely cause is weights that were changed on one rank."};
  }
  const auto present =
      std::ranges::count_if(all, [](const auto& each) { return each.has_value(); });
  text = present == 1 ? " No other rank called verify(), so the ranks were not compared."
                      : c10::str(" The weights agree on ", present, " of ", all.size(), " ranks.");
  return std::nullopt;
}

Report disagreement(const std::string& who, const Finding& finding) {
  return {.agrees = false,
          .text = c10::str(who, " disagree: ", finding.difference,
                           finding.difference.ends_with('.') ? "\n" : ".\n", finding.cause)};
}

}  // namespace

Report verify(Engine& engine, const Scatterer& inputs, const ShardFunction& function,
              bool has_loss) {
  const auto held = engine.lock(engine.ranks());
  engine.refresh(Check::kAlways);
  std::string of_ranks;
  if (const auto finding = compare_ranks(engine, of_ranks))
    return disagreement("The ranks", *finding);

  const size_t count = engine.replicas().size();
  const auto who = c10::str("One device and ", count, count == 1 ? " replica" : " replicas");
  std::string of_replicas;
  const auto can_be_cut = [](int64_t rows) { return rows >= 2; };
  if (engine.may_divide(engine.ranks()) && std::ranges::any_of(inputs.rows(), can_be_cut)) {
    if (const auto finding = compare_ways({engine, inputs, function}, has_loss, of_replicas))
      return disagreement(who, *finding);
  }
  return {.agrees = true,
          .text = c10::str(who, " agree on every result, gradient and buffer", of_replicas, ".",
                           of_ranks)};
}

}  // namespace tutti::dp::internal
