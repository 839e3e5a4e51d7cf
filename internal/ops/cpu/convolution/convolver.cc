#include "tutti/internal/ops/cpu/convolution/convolver.h"

#include <algorithm>

#include "tutti/internal/ops/cpu/convolution/dense.h"
#include "tutti/internal/ops/cpu/convolution/depthwise.h"
#include "tutti/internal/ops/cpu/convolution/pointwise.h"
#include "tutti/internal/ops/cpu/threads.h"

namespace tutti::ops::cpu {

Convolver::Convolver(const Sliding& shape, int64_t groups) : shape_(shape) {
  // With fewer, a product for each image would not fill its vectors.
  constexpr int64_t kFewestPixels = 48;
  if (!std::ranges::all_of(shape.axes(), &Axis::is_valid)) return;
  if (groups != 1) {
    if (groups == shape.channels && groups == shape.out_channels && shape.has_small_planes())
      method_ = Method::kDepthwise;
  } else if (shape.is_pointwise() && (shape.channels_last || shape.outputs() >= kFewestPixels)) {
    method_ = Method::kPointwise;
  } else if (has_small_tiles(shape)) {
    method_ = Method::kDense;
  }
}

void Convolver::convolve(const float* x, const float* weight, const float* bias, float* y) const {
  if (method_ == Method::kDepthwise) return depthwise(shape_, x, weight, bias, y);
  if (method_ == Method::kPointwise)
    return pointwise(shape_, /*transposed=*/false, x, weight, bias, y);
  dense(shape_, /*transposed=*/false, x, weight, bias, y, free_threads());
}

void Convolver::transpose(const float* dy, const float* weight, const float* bias,
                          float* dx) const {
  if (method_ == Method::kDepthwise) return depthwise_input_gradient(shape_, dy, weight, dx);
  if (method_ == Method::kPointwise)
    return pointwise(shape_, /*transposed=*/true, dy, weight, bias, dx);
  dense(shape_, /*transposed=*/true, dy, weight, bias, dx, free_threads());
}

void Convolver::weight_gradient(const float* x, const float* dy, float* dweight) const {
  if (method_ == Method::kDepthwise) return depthwise_weight_gradient(shape_, x, dy, dweight);
  if (method_ == Method::kPointwise) return pointwise_weight_gradient(shape_, x, dy, dweight);
  dense_weight_gradient(shape_, x, dy, dweight, free_threads());
}

}  // namespace tutti::ops::cpu
