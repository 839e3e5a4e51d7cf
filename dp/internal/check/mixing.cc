#include "tutti/dp/internal/check/mixing.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>
#include <string_view>
#include <vector>

namespace tutti::dp::internal {
namespace {

constexpr int64_t kMostElements = 1 << 10;
constexpr size_t kMostSteps = 20000;

struct Step {
  std::string op;
  std::string place;
  // The steps that made its inputs, if any did.
  std::vector<std::optional<size_t>> sources;
  // Whether it depends on a parameter, and is real.
  bool is_learned = false;
  // Of its first result.
  at::Tensor values{};
  std::vector<int64_t> shape{};
  double step = 0;
};

class Trace {
 public:
  // With `from_end`, values are kept in reverse, so that the last shard's begin as the whole's do.
  explicit Trace(bool from_end) : from_end_(from_end) {}

  void add(const Operator& op, const Inventory& model) {
    if (steps.size() == kMostSteps) return;
    Step& step = steps.emplace_back(Step{op.name.substr(op.name.rfind(':') + 1), {}, {}});
    const char* where = ", after the layer '";
    for (const at::Tensor& input : op.inputs) {
      const auto& [names, parameters] = model.parameters;
      const size_t place = std::ranges::find(parameters, input.unsafeGetTensorImpl(),
                                             &at::Tensor::unsafeGetTensorImpl) -
                           parameters.begin();
      if (place < names.size()) {
        layer_ = names[place].substr(0, names[place].rfind('.'));
        where = ", in the layer '";
      }
      const auto source = makers_.find(input.unsafeGetTensorImpl());
      step.sources.push_back(source == makers_.end() ? std::nullopt
                                                     : std::optional(source->second.step));
      step.is_learned |=
          place < names.size() || (step.sources.back() && steps[*step.sources.back()].is_learned);
    }
    if (!layer_.empty()) step.place = where + layer_ + "',";
    if (op.outputs.empty() || step.op.find("empty") != std::string::npos) return;
    for (const at::Tensor& output : op.outputs)
      makers_.insert_or_assign(
          output.unsafeGetTensorImpl(),
          Maker{steps.size() - 1, decltype(Maker::tensor)(output.getIntrusivePtr())});
    step.is_learned &= op.outputs[0].is_floating_point();
    step.shape = op.outputs[0].sizes().vec();
    step.step = rounding_step(op.outputs[0].scalar_type());
    std::vector<int64_t> axes(from_end_ ? step.shape.size() : 0);
    std::iota(axes.begin(), axes.end(), 0);
    step.values =
        corner_of(from_end_ ? op.outputs[0].detach().flip(axes) : op.outputs[0], kMostElements);
  }

  std::vector<Step> steps;

 private:
  struct Maker {
    size_t step;
    // Keeps the address from being used again.
    c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> tensor;
  };
  bool from_end_;
  std::map<const void*, Maker> makers_;
  std::string layer_;
};

template <size_t kCount>
bool is_among(std::string_view op, const std::array<std::string_view, kCount>& names) {
  return std::ranges::count(names, op.ends_with('_') ? op.substr(0, op.size() - 1) : op) > 0;
}

bool is_loss(const Step& step) {
  return step.op.find("loss") != std::string::npos ||
         step.op.find("cross_entropy") != std::string::npos;
}

// It adds up rows, or scales them by their number.
bool may_be_part_of_a_mean(const Step& step) {
  using namespace std::string_view_literals;
  constexpr std::array kNames = {"sum"sv, "nansum"sv, "mean"sv,   "dot"sv,
                                 "mul"sv, "div"sv,    "kl_div"sv, "count_nonzero"sv};
  return step.sources.empty() || is_among(step.op, kNames) || is_loss(step);
}

// Of a step's inputs that the shard has otherwise.
struct Totals {
  size_t all = 0;
  size_t learned = 0;
  bool is_divisor = false;
};

// A mean may be multiplied or divided by its count, which is one number that learns nothing.
bool is_linear(const Step& step, const Totals& totals) {
  using namespace std::string_view_literals;
  constexpr std::array kNames = {"add"sv,       "sub"sv,     "rsub"sv,   "neg"sv,
                                 "sum"sv,       "mean"sv,    "to"sv,     "clone"sv,
                                 "detach"sv,    "reshape"sv, "view"sv,   "squeeze"sv,
                                 "unsqueeze"sv, "stack"sv,   "select"sv, "where"sv};
  if (totals.learned == 0) return true;
  if (!is_among(step.op, std::array{"mul"sv, "div"sv})) return is_among(step.op, kNames);
  return !totals.is_divisor &&
         (totals.all == 1 || (totals.learned == 1 && step.values.numel() == 1));
}

// What is known of a step once both runs are compared.
struct Mark {
  // How many axes are shorter in the shard.
  int64_t row_axes = 0;
  // Set if the shard has other values: the step at which that began.
  std::optional<size_t> origin{};
};

bool differs(const Step& whole, const Step& part) {
  const double scale = part.values.nan_to_num(0, 0, 0).norm().item<double>();
  return !(distance(whole.values, part.values) <=
           std::max(std::sqrt(part.step), 8 * part.step) * (scale + 1e-2));
}

// Returns the step to blame, if this one shows that there is any.
std::optional<size_t> mark_step(const Step& whole, const std::vector<Step>& steps,
                                std::vector<Mark>& marks) {
  const size_t index = marks.size();
  const Step& step = steps[index];
  Mark mark;
  if (!whole.values.defined() || !step.values.defined() ||
      whole.shape.size() != step.shape.size()) {
    marks.push_back(mark);
    return std::nullopt;
  }
  for (size_t axis = 0; axis < step.shape.size(); ++axis)
    mark.row_axes += whole.shape[axis] != step.shape[axis] ? 1 : 0;

  int64_t inputs_axes = 1;
  Totals totals;
  bool spreads_total = false;
  for (size_t i = 0; i < step.sources.size(); ++i) {
    if (!step.sources[i]) continue;
    const Mark& source = marks[*step.sources[i]];
    inputs_axes = std::max(inputs_axes, source.row_axes);
    if (!source.origin) continue;
    if (!mark.origin) mark.origin = source.origin;
    spreads_total |= source.row_axes == 0 && mark.row_axes > 0;
    ++totals.all;
    if (!steps[*step.sources[i]].is_learned) continue;
    ++totals.learned;
    totals.is_divisor |= i == 1 && step.op.starts_with("div");
  }
  const auto inherited = mark.origin;
  mark.origin = differs(whole, step) ? std::optional(inherited.value_or(index)) : std::nullopt;
  marks.push_back(mark);
  // Rows against rows, as in a matrix of similarities.
  if (mark.row_axes > inputs_axes && step.sources.size() > 1) return index;
  if (!mark.origin) return std::nullopt;
  if (!inherited) return may_be_part_of_a_mean(step) ? std::nullopt : mark.origin;
  if (steps[*inherited].op == "arange" && is_loss(step)) return inherited;
  return spreads_total || !is_linear(step, totals) ? inherited : std::nullopt;
}

Mixing compare_with_shard(const Subject& subject, const Trial& trial, size_t shard) {
  const auto trace = [&](std::optional<size_t> whole_on) {
    Trace all(/*from_end=*/shard > 0);
    observe(subject, trial, whole_on, /*probe=*/0, [&](const Operator& op, const Inventory& model) {
      if (whole_on || ReplicaContext::current()->shard == shard) all.add(op, model);
    });
    return std::move(all.steps);
  };
  const auto whole = trace(0);
  const auto part = trace(std::nullopt);
  std::vector<Mark> marks;
  while (marks.size() < std::min(whole.size(), part.size()) &&
         whole[marks.size()].op == part[marks.size()].op) {
    if (const auto blamed = mark_step(whole[marks.size()], part, marks))
      return {part[*blamed].op, part[*blamed].place, true};
  }
  return {{}, {}, marks.size() == whole.size() && marks.size() == part.size()};
}

}  // namespace

Mixing find_mixing(const Subject& subject, const Trial& trial) {
  Mixing first = compare_with_shard(subject, trial, 0);
  if (!trial.terms.on_spares) return first;
  // Whole-batch BatchNorm only passes on what has gone wrong in the other shard.
  if (first.op.find("batch_norm") != std::string::npos) {
    Mixing other = compare_with_shard(subject, trial, 1);
    return other.op.empty() ? first : other;
  }
  if (!first.op.empty()) return first;
  // A short shard can have the whole's values by chance, as when its rows are sorted already.
  Trial longer = trial;
  longer.lead().first = trial.lead().rows - trial.lead().first;
  if (longer.lead().first > trial.lead().first) {
    if (Mixing found = compare_with_shard(subject, longer, 0); !found.op.empty()) return found;
  }
  // An operator that looks only back is right for the first shard. Others would be blamed wrongly
  // in the last, whose other axes may be trimmed at their ends.
  Mixing last = compare_with_shard(subject, trial, 1);
  const auto is_named = [&](const char* part) { return last.op.find(part) != std::string::npos; };
  return std::ranges::any_of(
             std::array{"arange", "cum", "sort", "gru", "lstm", "rnn", "conv", "attention"},
             is_named)
             ? last
             : first;
}

}  // namespace tutti::dp::internal
