#include "tutti/kernels/internal/mix.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include <memory>
#include <span>

#include "tutti/kernels/internal/fused.h"
#include "tutti/kernels/internal/mix_rows.h"
#include "tutti/kernels/internal/threads.h"

namespace tutti::kernels::internal {
namespace {

// The inputs are the scales, the shift and the terms.
class Mix final : public Fused {
 public:
  Tensors reference(const Tensors& in) const override {
    const Tensors scales = in[0].unsqueeze(1).unsqueeze(1).unbind(3);
    at::Tensor sum = in[1].unsqueeze(1).unsqueeze(1);
    for (size_t t = 0; t < scales.size(); ++t) sum = sum + in[2 + t] * scales[t];
    return {sum};
  }

  Tensors forward(const Tensors& in) const override {
    const Shape s(in);
    const at::Tensor out = at::empty(in[2].sizes(), in[2].options());
    for_ranges(s.images, s.size * s.terms, [&](int64_t begin, int64_t end) {
      std::vector<const float*> terms(s.terms);
      for (int64_t b = begin; b < end; ++b) {
        for (int64_t t = 0; t < s.terms; ++t) terms[t] = floats(in[2 + t]) + b * s.size;
        mix_image(terms.data(), s.terms, floats(in[0]) + b * s.row * s.terms,
                  floats(in[1]) + b * s.row, s.size / s.channels, s.channels,
                  floats(out) + b * s.size);
      }
    });
    return {out};
  }

  Tensors backward(const Tensors& in, const Tensors&, const Tensors& gradients,
                   const std::vector<bool>& wanted) const override {
    const Shape s(in);
    Tensors result(in.size());
    result[0] = at::empty({s.images, s.terms, s.channels}, in[0].options());
    for (size_t i = 2; i < in.size(); ++i) {
      if (wanted[i]) result[i] = at::empty(in[i].sizes(), in[i].options());
    }
    for_ranges(s.images, s.size * s.terms, [&](int64_t begin, int64_t end) {
      for (int64_t b = begin; b < end; ++b) {
        for (int64_t t = 0; t < s.terms; ++t) {
          mix_image_back(floats(gradients[0]) + b * s.size, floats(in[2 + t]) + b * s.size,
                         floats(in[0]) + b * s.row * s.terms + t * s.channels, s.size / s.channels,
                         s.channels, wanted[2 + t] ? floats(result[2 + t]) + b * s.size : nullptr,
                         floats(result[0]) + (b * s.terms + t) * s.channels);
        }
      }
    });
    result[0] = result[0].sum_to_size(in[0].sizes());
    result[1] = gradients[0].view({in[1].size(0), -1, s.channels}).sum(1);
    return result;
  }

 private:
  struct Shape {
    explicit Shape(const Tensors& in)
        : images(in[2].size(0)),
          terms(in[0].size(1)),
          channels(in[0].size(2)),
          size(in[2].numel() / images),
          row(in[0].size(0) == 1 ? 0 : channels) {}
    int64_t images, terms, channels, size;
    // From one image's shift to the next.
    int64_t row;
  };
};

}  // namespace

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
  return run_fused(std::make_shared<Mix>(), inputs)[0];
}

}  // namespace tutti::kernels::internal
