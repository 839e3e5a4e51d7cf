#include "tutti/dp/internal/ranks/drift.h"

#include <ATen/Functions.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "tutti/dp/internal/tensors/buckets.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {
namespace {

// A prime, so that the columns of a gradient spread over all of a sketch.
constexpr int64_t kSketchSize = 251;

// A random projection, which roughly keeps norms and distances. A fingerprint would not do: the
// rows of a cross entropy's gradient add up to zero, and have much the same norm, whatever the
// targets.
at::Tensor sketch_of(const at::Tensor& gradient, c10::Device device) {
  if (!gradient.defined() || gradient.numel() == 0)
    return at::zeros({kSketchSize}, at::TensorOptions(device).dtype(at::kDouble));
  auto values = is_dense(gradient) ? gradient : gradient.to_dense();
  if (values.is_complex()) values = at::view_as_real(values.resolve_conj());
  const int64_t rows = (values.numel() + kSketchSize - 1) / kSketchSize;
  const auto type = at::promote_types(values.scalar_type(), at::kFloat);
  const auto folded = at::zeros({rows, kSketchSize}, values.options().dtype(type));
  folded.view({-1}).narrow(0, 0, values.numel()).view(values.sizes()).copy_(values);
  // Unlike a generator's numbers, these are the same on every kind of device.
  const auto weights = at::arange(1, rows + 1, values.options().dtype(at::kDouble)).square().sin();
  return transport_internal::move_to(folded.t().mv(weights.to(type)).to(at::kDouble), device);
}

}  // namespace

at::Tensor fingerprints(const std::vector<Term>& tensors, c10::Device device) {
  const at::NoGradGuard no_grad;
  const base_internal::NoAutocast no_autocast;
  std::vector<at::Tensor> numbers;
  for (const auto& [name, tensor] : tensors) {
    auto values = is_dense(tensor) ? tensor : tensor.to_dense();
    if (values.is_complex()) values = at::view_as_real(values.resolve_conj());
    if (values.scalar_type() != at::kFloat) values = values.to(at::kDouble);
    // The norm along the last axis first, since one long sum of squares is inexact on the CPU.
    const auto norm = at::linalg_vector_norm(values, 2, at::IntArrayRef(-1)).square().sum().sqrt();
    // The weights tell rows in another order apart.
    const auto rows = values.sum(-1).flatten();
    const auto sum = rows.mul(at::linspace(0.5, 1.5, rows.numel(), rows.options())).sum();
    for (const auto& number : {sum, norm})
      numbers.push_back(transport_internal::move_to(number, device));
  }
  return numbers.empty() ? at::zeros({0}, at::kDouble) : at::stack(numbers).to(at::kDouble);
}

// For each tensor, as a share of its norm: first for its sum, then for the norm itself.
std::vector<double> drift_tolerances(const std::vector<Term>& tensors) {
  std::vector<double> tolerances;
  for (const auto& [name, tensor] : tensors) {
    const auto type = c10::toRealValueType(tensor.scalar_type());
    const double share = type == at::kFloat                 ? 3e-5
                         : c10::isReducedFloatingType(type) ? 2e-3
                                                            : 1e-12;
    tolerances.insert(tolerances.end(),
                      {share * std::sqrt(static_cast<double>(tensor.numel())), share});
  }
  return tolerances;
}

std::optional<size_t> first_drifted(const std::vector<double>& a, const std::vector<double>& b,
                                    const std::vector<double>& tolerances) {
  for (size_t i = 0; i < std::min({a.size(), b.size(), tolerances.size()}); ++i) {
    const double norm = std::min(a[i | 1U], b[i | 1U]);
    if (std::isnan(a[i]) != std::isnan(b[i]) || std::abs(a[i] - b[i]) > tolerances[i] * norm)
      return i / 2;
  }
  return std::nullopt;
}

void LateComparison::run(const Ranks& ranks, const char* what, const at::Tensor& numbers,
                         Judge judge) {
  // After an error none is left, so that it is not reported again.
  auto samples = std::exchange(samples_, {});
  samples.push_back({Readback(numbers), std::move(judge)});
  if (samples.size() > 2) samples.pop_front();

  // Two lists, each after its length. The list of a sample that has not arrived is empty.
  std::vector<double> own;
  for (const Sample& sample : samples) {
    const auto values = sample.values.get();
    own.push_back(values.defined() ? static_cast<double>(values.numel()) : 0);
    if (own.back() > 0)
      own.insert(own.end(), values.data_ptr<double>(), values.data_ptr<double>() + values.numel());
  }
  auto all = ranks.all_gather(what, own);
  for (const Sample& sample : samples) {
    std::vector<double> first;
    size_t first_rank = 0;
    for (size_t rank = 0; rank < all.size(); ++rank) {
      const auto end = all[rank].begin() + 1 + static_cast<int64_t>(all[rank][0]);
      const std::vector<double> theirs(all[rank].begin() + 1, end);
      all[rank].erase(all[rank].begin(), end);
      if (first.empty()) {
        first = theirs;
        first_rank = rank;
      }
      sample.judge(first, theirs, c10::str("between rank ", first_rank, " and rank ", rank));
    }
  }
  samples_ = std::move(samples);
}

void DriftCheck::run(const Ranks& ranks, const std::vector<Term>& tensors) {
  std::vector<std::string> names;
  for (const auto& each : tensors) names.push_back(each.name);
  const auto judge = [names = std::move(names), tolerances = drift_tolerances(tensors)](
                         const auto& a, const auto& b, const std::string& between) {
    const auto place = first_drifted(a, b, tolerances);
    if (!place) return;
    const std::string& name = names[*place];
    throw std::runtime_error(c10::str(
        name, " differs ", between, ". ",
        name.starts_with("argument")
            ? "Every rank must pass the same tensor there, so start from one seed or from "
              "ProcessGroup::broadcast. A rank's own rows must be split, and "
              "Options::same_batch_on_all_ranks must then be unset"
            : "Load checkpoints, change weights and step the optimizer alike on every rank. To "
              "train through forward(), set Options::same_batch_on_all_ranks"));
  };
  comparison_.run(ranks, "the comparison of weights", fingerprints(tensors, ranks.device()), judge);
}

void GradientCheck::run(const Ranks& ranks, const std::vector<at::Tensor>& gradients) {
  if (passes_++ % DriftCheck::kPeriod != 0) return;
  const at::NoGradGuard no_grad;
  const base_internal::NoAutocast no_autocast;
  std::vector<at::Tensor> sketches;
  for (const auto& gradient : gradients) sketches.push_back(sketch_of(gradient, ranks.device()));
  const auto judge = [this](const auto& a, const auto& b, const std::string& between) {
    if (!differ(a, b)) return;
    passes_ = 0;
    throw std::runtime_error(
        "the gradient of a result of forward() or apply() differs " + between +
        ", so they compute different losses from it. Under Options::same_batch_on_all_ranks, give "
        "every rank the same targets, loss weights and random seed. To give each rank its own "
        "rows, unset that option and use DataParallel::backward");
  };
  comparison_.run(ranks, "the comparison of gradients",
                  sketches.empty() ? at::zeros({0}, at::kDouble) : at::cat(sketches), judge);
}

bool GradientCheck::differ(const std::vector<double>& a, const std::vector<double>& b) {
  // The loss may have run through layers in 16 bits, where another processor's rounding tips some
  // ReLUs. Unrelated targets move a gradient by more than its norm.
  constexpr double kShareOfNorm = 0.25;
  // A gradient that nearly cancels, as that of a fitted batch does, may be nothing but rounding.
  constexpr double kShareOfLargest = 1e-6;
  double excess = 0;
  for (size_t end = kSketchSize; end <= std::min(a.size(), b.size()); end += kSketchSize) {
    double norm_a = 0, norm_b = 0, distance = 0;
    for (size_t i = end - kSketchSize; i < end; ++i) {
      norm_a = std::hypot(norm_a, a[i]);
      norm_b = std::hypot(norm_b, b[i]);
      distance = std::hypot(distance, a[i] - b[i]);
    }
    // A scaled loss may overflow on one processor alone.
    if (!std::isfinite(distance)) continue;
    largest_ = std::max({largest_, norm_a, norm_b});
    excess = std::max(excess, distance - kShareOfNorm * std::max(norm_a, norm_b));
  }
  return excess > kShareOfLargest * largest_;
}

}  // namespace tutti::dp::internal
