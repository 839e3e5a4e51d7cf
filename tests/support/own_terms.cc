#include "tutti/tests/support/own_terms.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <string_view>

namespace tutti::testing {
namespace {

int64_t below(int64_t count) { return at::randint(count, {}, at::kLong).item<int64_t>(); }

// A shape that varies along one drawn axis of x.
std::vector<int64_t> along_an_axis(const at::Tensor& x) {
  std::vector<int64_t> sizes(x.dim(), 1);
  const int64_t axis = below(x.dim());
  sizes[axis] = x.size(axis);
  return sizes;
}

// The factors are powers of two, so a value that a narrow type holds stays one.
void make_rough(const at::Tensor& x, int octaves) {
  if (x.dim() == 0 || x.numel() == 0) return;
  if (below(5) == 0) x.mul_(at::rand(x.sizes()) < (below(2) == 0 ? 0.5 : 0.05));
  if (below(5) == 0) x.mul_(at::rand(along_an_axis(x)) < 0.6);
  if (below(5) == 0) {
    for (int64_t axis = std::max<int64_t>(x.dim() - 2, 0); axis < x.dim(); ++axis) {
      const int64_t first = below((x.size(axis) + 1) / 2);
      x.slice(axis, 0, first).zero_();
      x.slice(axis, first + 1 + below(x.size(axis) - first)).zero_();
    }
  }
  if (below(2) == 0) {
    const auto sizes = below(2) == 0 ? x.sizes().vec() : along_an_axis(x);
    x.mul_(at::randint(-octaves, octaves + 1, sizes, at::kFloat).exp2());
  }
}

at::Tensor direction_for(const at::Tensor& like, const Directions& directions, size_t number) {
  at::manual_seed(1000 * directions.seed + number);
  const at::Tensor values = at::randint(-8, 9, like.sizes(), at::kFloat) / 8;
  make_rough(values, directions.octaves);
  return values.to(like.options());
}

// One gradient for each of `wanted`.
Tensors gradients_of(const Tensors& results, const Tensors& wanted, const Directions& directions) {
  Tensors used, slopes;
  for (size_t i = 0; i < results.size(); ++i) {
    if (!results[i].defined() || !results[i].requires_grad()) continue;
    used.push_back(results[i]);
    const at::Tensor slope = direction_for(results[i], directions, i);
    const bool dual = directions.derivatives == Derivatives::kTangentsOfGradients;
    slopes.push_back(dual ? at::_make_dual(at::ones_like(slope), slope, 0) : slope);
  }
  if (used.empty()) return Tensors(wanted.size());
  const bool again = directions.derivatives == Derivatives::kSecond;
  return torch::autograd::grad(used, wanted, slopes, again, again, /*allow_unused=*/true);
}

// Nothing in LibTorch uses this key. It lies below autograd, so it sees both passes.
constexpr auto kDisturbKey = c10::DispatchKey::Fake;
constexpr double kDisturbance = 0x1p-22;
constexpr int kDisturbedRuns = 6;

// They lie around 1. The layer's own random draws stay as they are.
at::Tensor disturbances(at::IntArrayRef sizes) {
  static at::Tensor pool = at::empty({0}, at::kDouble);
  static std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): tests repeat.
  const int64_t count = c10::multiply_integers(sizes);
  constexpr int64_t kPlaces = 1 << 16;
  if (pool.numel() < count + kPlaces) {
    const double reach = std::sqrt(3.0) * kDisturbance;
    pool = at::empty({2 * count + kPlaces}, at::kDouble)
               .uniform_(1 - reach, 1 + reach, at::detail::createCPUGenerator(0));
  }
  return pool.narrow(0, static_cast<int64_t>(random() % kPlaces), count).view(sizes);
}

void disturb_operands(const c10::FunctionSchema& schema, torch::jit::Stack& stack) {
  // Copies do not round. The other two must still see ties, among maxima and masked scores.
  constexpr std::array<std::string_view, 5> kSpared{"aten::clone", "aten::copy_", "aten::_to_copy",
                                                    "aten::max_pool2d_with_indices",
                                                    "aten::_softmax"};
  if (std::ranges::count(kSpared, schema.name()) > 0) return;
  const at::AutoDispatchBelowADInplaceOrView no_graph;
  auto value = stack.end() - std::ssize(schema.arguments());
  for (const c10::Argument& argument : schema.arguments()) {
    c10::IValue& operand = *value++;
    if (!operand.isTensor() || argument.alias_info() != nullptr) continue;
    const at::Tensor x = operand.toTensor();
    if (!x.defined() || x.scalar_type() != at::kDouble) continue;
    // BatchNorm writes to these, though its schema does not say so.
    const bool written = argument.name().starts_with("running_");
    operand = written ? x.mul_(disturbances(x.sizes())) : x.mul(disturbances(x.sizes()));
  }
}

void run_disturbed(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                   torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard inside(kDisturbKey);
  disturb_operands(op.schema(), *stack);
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kDisturbKey),
                     stack);
}

Tensors disturbed(const std::function<Tensors()>& compute) {
  const c10::impl::IncludeDispatchKeyGuard disturb(kDisturbKey);
  return compute();
}

at::Tensor wide(const at::Tensor& x) { return x.detach().cpu().to(at::kDouble); }

}  // namespace

TORCH_LIBRARY_IMPL(_, Fake, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&run_disturbed>());
}

void roughen(const Tensors& inputs, int octaves) {
  if (below(5) == 0) return;
  for (const at::Tensor& input : inputs) {
    if (input.defined()) make_rough(input.detach(), octaves);
  }
  if (const at::Tensor& x = inputs[0]; x.dim() > 0 && x.numel() > 0 && below(4) == 0) {
    const int64_t axis = below(x.dim());
    x.detach().slice(axis, 1 + below(x.size(axis))).fill_(-std::exp2(2 * octaves));
  }
}

Tensors differentiate(const Layer& layer, const Tensors& inputs, const Directions& directions) {
  namespace forward_ad = torch::autograd::forward_ad;
  const auto leave = c10::make_scope_exit(
      [level = forward_ad::enter_dual_level()] { forward_ad::exit_dual_level(level); });
  const Derivatives kind = directions.derivatives;
  Tensors given = inputs, wanted;
  for (at::Tensor& input : given) {
    if (!input.defined() || !input.requires_grad()) continue;
    if (kind == Derivatives::kTangents)
      input = at::_make_dual(input, direction_for(input, directions, wanted.size()), 0);
    wanted.push_back(input);
  }
  at::manual_seed(directions.seed);
  Tensors all = layer(given);
  const Tensors first =
      kind == Derivatives::kTangents ? all : gradients_of(all, wanted, directions);
  for (const at::Tensor& result : first) {
    const bool dual = kind == Derivatives::kTangents || kind == Derivatives::kTangentsOfGradients;
    all.push_back(dual && result.defined() ? result._fw_grad(0) : result);
  }
  if (kind == Derivatives::kSecond) {
    const Tensors second = gradients_of(first, wanted, {directions.seed + 1, directions.octaves});
    all.insert(all.end(), second.begin(), second.end());
  }
  return all;
}

Tensors leaves(const Tensors& inputs, const at::TensorOptions& options) {
  Tensors copies;
  for (const at::Tensor& input : inputs)
    copies.push_back(input.defined() ? input.detach().to(options).requires_grad_() : input);
  return copies;
}

Exact::Exact(const std::function<Tensors()>& compute) : values_(compute()) {
  for (at::Tensor& value : values_) {
    if (value.defined()) value = wide(value);
    terms_.push_back(value.defined() ? at::zeros_like(value) : value);
  }
  for (int run = 0; run < kDisturbedRuns; ++run) {
    const Tensors moved = disturbed(compute);
    for (size_t i = 0; i < values_.size(); ++i) {
      if (values_[i].defined()) terms_[i].clamp_min_((wide(moved[i]) - values_[i]).abs_());
    }
  }
  for (size_t i = 0; i < values_.size(); ++i) {
    if (values_[i].defined()) terms_[i].div_(kDisturbance).clamp_min_(values_[i].abs());
  }
}

Exact::Exact(const Layer& layer, const Tensors& inputs, const Directions& directions)
    : Exact([&, exact = leaves(inputs, at::kDouble)] {
        return differentiate(layer, exact, directions);
      }) {}

::testing::AssertionResult Exact::matches(const Tensors& actual, const Tolerance& tolerance) const {
  if (actual.size() != values_.size()) {
    return ::testing::AssertionFailure() << actual.size() << " tensors for " << values_.size();
  }
  for (size_t i = 0; i < actual.size(); ++i) {
    if (!actual[i].defined() && !values_[i].defined()) continue;
    const at::Tensor got = actual[i].defined() ? wide(actual[i]) : at::zeros_like(values_[i]);
    const at::Tensor value = values_[i].defined() ? values_[i] : at::zeros_like(got);
    const at::Tensor terms = values_[i].defined() ? terms_[i] : value;
    if (got.sizes() != value.sizes()) {
      return ::testing::AssertionFailure()
             << c10::str("tensor ", i, " is ", got.sizes(), ", not ", value.sizes());
    }
    const at::Tensor error = (got - value).abs();
    // NaN is never within bounds.
    const at::Tensor wrong =
        error.le(terms * tolerance.of_terms + tolerance.absolute).logical_not();
    if (!wrong.any().item<bool>()) continue;
    const at::Tensor worst = (error / terms).masked_fill(wrong.logical_not(), 0).argmax();
    const auto at_worst = [&](const at::Tensor& x) { return x.take(worst).item<double>(); };
    return ::testing::AssertionFailure() << c10::str(
               "tensor ", i, got.sizes(), " has ", wrong.sum().item<int64_t>(),
               " wrong values. Number ", worst.item<int64_t>(), " should be ", at_worst(value),
               ", and is off by ", at_worst(error), " with terms of ", at_worst(terms));
  }
  return ::testing::AssertionSuccess();
}

}  // namespace tutti::testing
