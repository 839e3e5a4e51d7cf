#include "tutti/dp/internal/ranks/drift.h"

#include <ATen/Functions.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "tutti/dp/internal/tensors/buckets.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {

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

void DriftCheck::run(const Ranks& ranks, const std::vector<Term>& tensors) {
  std::vector<std::string> names;
  for (const auto& each : tensors) names.push_back(each.name);
  samples_.push_back({calls_, std::move(names), drift_tolerances(tensors),
                      Readback(fingerprints(tensors, ranks.device()))});
  if (samples_.size() > 2) samples_.pop_front();

  // Two lists, each after its length. The list of a sample that has not arrived is empty.
  std::vector<double> own;
  for (const Sample& sample : samples_) {
    const auto values = sample.values.get();
    own.push_back(values.defined() ? static_cast<double>(values.numel()) : 0);
    if (own.back() > 0)
      own.insert(own.end(), values.data_ptr<double>(), values.data_ptr<double>() + values.numel());
  }
  auto all = ranks.all_gather("the comparison of weights", own);
  for (const Sample& sample : samples_) {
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
      const auto place = first_drifted(first, theirs, sample.tolerances);
      if (!place) continue;
      const std::string name = sample.names[*place];
      samples_.clear();
      throw std::runtime_error(c10::str(
          name, " differs between rank ", first_rank, " and rank ", rank, ". ",
          name.starts_with("argument")
              ? "Every rank must pass the same tensor there. A rank's own rows must be split, and "
                "Options::same_batch_on_all_ranks must then be unset"
              : "Load checkpoints, change weights and step the optimizer alike on every rank. To "
                "train through forward(), set Options::same_batch_on_all_ranks"));
    }
  }
}

}  // namespace tutti::dp::internal
