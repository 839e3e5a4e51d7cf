#include "tutti/dp/internal/check/causes.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "tutti/dp/internal/check/mixing.h"

namespace tutti::dp::internal {
namespace {

using Aspect = Observed::Kind;

constexpr const char* kWrongCount =
    "The count of the loss is wrong: the shards' sums and counts must add up to those of the "
    "batch. For a mean return dp::from_mean(mean, count), with the count that it was divided by: "
    "the rows, mask.sum(), or dp::class_count(labels, options) for a weighted or masked cross "
    "entropy. Keep a penalty out of the sum, as in dp::Loss{sum, count} + dp::Loss{penalty, 1}.";

constexpr const char* kTermForEachBatch =
    " Give each batch a term of its own, as in dp::from_mean(a, x.size(0)) + dp::from_mean(b, "
    "y.size(0)).";

constexpr const char* kWrongTotal =
    "A total is wrong: each shard's dp::sum must be a sum over its own rows. Return a mean as "
    "dp::from_mean(mean, count).";

constexpr const char* kGathered =
    "Give it all rows, as in Tensor all = dp::all_gather(t), and return such a loss as "
    "dp::from_mean(loss, x.size(0)). Or compute that part after the call, from the results of "
    "parallel.forward(x). If an argument has no rows, as a table has none, pass it as "
    "dp::shared(table).";

constexpr const char* kOwnNumbers =
    "The rows are coupled: the operator arange numbers each shard's rows from 0, but the loss "
    "needs their places in the batch. Pass torch::arange(rows) as an argument, which is split with "
    "them.";

constexpr const char* kByChance =
    " If random numbers choose among a shard's rows on purpose, draw them before the call, or set "
    "Options::self_check = false.";

constexpr const char* kBufferFromRows =
    "A buffer is written from the rows, and only one shard's write would be kept. Compute the "
    "update from all rows, as in buffer.add_(dp::all_reduce(x.sum(0))) or "
    "buffer.copy_(dp::all_gather(x).amax(0)).";

constexpr const char* kChangedGradient =
    "The gradient is changed by a hook or an autograd function that sees only a shard's part of "
    "it, or that does not know its size, as in a window or with micro-batches. Clip or normalise "
    "the parameters' gradients after the call, as in dp::clip_grad_norm(parameters, 1), or use "
    "dp::all_reduce in that function and call backward() for each batch.";

std::string coupled(const Mixing& mixing) {
  if (mixing.op == "arange") return kOwnNumbers;
  const std::string who =
      mixing.op.empty() ? "the function" : "the operator " + mixing.op + mixing.place;
  return "The rows are coupled: " + who + " combines them, but a replica has only its own. " +
         kGathered;
}

// Such an operator is also what someone writes who does mean to combine rows.
bool is_statistic(std::string_view op) {
  constexpr std::array<std::string_view, 19> kNames = {
      "mean", "sum",  "std",   "var",          "std_mean", "var_mean", "max",
      "min",  "amax", "amin",  "norm",         "median",   "topk",     "sort",
      "flip", "roll", "index", "index_select", "softmax"};
  return std::ranges::count(kNames, op) > 0;
}

// Empty unless dividing another axis gives the answer of one device.
std::string other_axis(const Subject& subject, Trial trial) {
  const auto& arguments = subject.inputs.arguments();
  const auto argument = std::ranges::find_if(
      arguments, [](const Argument& each) { return each.axis && each.tensor.dim() > 1; });
  if (argument == arguments.end()) return {};
  trial.axis = c10::maybe_wrap_dim(*argument->axis, argument->tensor.dim()) == 0 ? 1 : 0;
  const int64_t rows = std::min<int64_t>(argument->tensor.size(*trial.axis), 3);
  trial.samples[argument->batch] = {.rows = rows, .first = rows - 1};
  if (rows < 2 || compare(subject, trial, 1).kind != Verdict::Kind::kSame) return {};
  return c10::str("The batch is on another axis: the answers agree if ", argument->path,
                  " is split on axis ", *trial.axis, ". Pass it as dp::along(", *trial.axis,
                  ", x), and return results with such rows in the same way.");
}

Finding find_cause(const Subject& subject, const Trial& trial, const Verdict& verdict) {
  if (verdict.first == Aspect::kUnmarked) return {verdict.text, kNoMarker};
  if (verdict.first == Aspect::kBuffer) return {verdict.text, kBufferFromRows};
  const Mixing mixing = find_mixing(subject, trial);
  if (mixing.op.empty() && verdict.first == Aspect::kGradient)
    return {verdict.text, kChangedGradient};
  if (mixing.op.empty() && verdict.first == Aspect::kLoss) {
    if (mixing.is_certain) return {verdict.text, kWrongCount, /*is_count=*/true};
    return {verdict.text,
            c10::str("There are two likely causes. ", kWrongCount, " ", coupled(mixing))};
  }
  const std::string axis = other_axis(subject, trial);
  if (axis.empty() && mixing.op.empty())
    return {verdict.text,
            c10::str("There are two likely causes. ", kWrongTotal, " ", coupled(mixing))};
  if (axis.empty()) return {verdict.text, coupled(mixing)};
  if (!is_statistic(mixing.op))
    return {verdict.text,
            c10::str(axis, mixing.op.empty() ? ""
                                             : " Now the operator " + mixing.op + mixing.place +
                                                   " runs along the axis that is split.")};
  return {verdict.text, c10::str("There are two likely causes. ", coupled(mixing), " ", axis)};
}

}  // namespace

Finding explain(const Subject& subject, const Trial& trial, const Verdict& verdict) {
  Finding finding = find_cause(subject, trial, verdict);
  if (finding.is_count && trial.samples.size() > 1) finding.cause += kTermForEachBatch;
  if (verdict.one.has_drawn_values) finding.cause += kByChance;
  return finding;
}

Verdict compare_replicas(const Subject& subject, Trial trial, size_t replica) {
  trial.terms = {.on_spares = false};
  const auto whole_on = [&](size_t one) {
    return [&, one](int probe) { return observe(subject, trial, one, probe); };
  };
  return judge(whole_on(0), whole_on(replica), kProbesToBeSure,
               {"on the master", c10::str("on replica ", replica)});
}

}  // namespace tutti::dp::internal
