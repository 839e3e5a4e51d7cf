#include "tutti/internal/ops/mix.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

namespace tutti::ops {

Tensors Mix::reference(const Tensors& in) const {
  const Tensors scales = in[kScales].unsqueeze(1).unsqueeze(1).unbind(3);
  at::Tensor sum = in[kShift].unsqueeze(1).unsqueeze(1);
  for (size_t t = 0; t < scales.size(); ++t) sum = sum + in[kTerms + t] * scales[t];
  return {sum};
}

at::Tensor mix(const std::vector<at::Tensor>& terms, const at::Tensor& scales,
               const at::Tensor& shift) {
  const int64_t rows = shift.size(0), channels = shift.size(1);
  TORCH_CHECK_VALUE(
      !terms.empty() && scales.sizes() == at::IntArrayRef({rows, std::ssize(terms), channels}),
      "mix: the scales ", scales.sizes(), " do not fit ", terms.size(), " terms and the shift ",
      shift.sizes());
  Tensors inputs = {scales, shift};
  for (const at::Tensor& term : terms) {
    TORCH_CHECK_VALUE(term.dim() == 4 && term.sizes() == terms[0].sizes() &&
                          term.size(3) == channels && (rows == 1 || rows == term.size(0)),
                      "mix: the term ", term.sizes(), " does not fit ", terms[0].sizes(),
                      " and the shift ", shift.sizes());
    inputs.push_back(term);
  }
  return run_fused(Mix(), inputs)[0];
}

}  // namespace tutti::ops
