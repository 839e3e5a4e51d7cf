#include <ATen/Functions.h>

#include "tutti/internal/ops/backends.h"
#include "tutti/internal/ops/cpu/threads.h"
#include "tutti/internal/ops/cpu/vectors/depthwise_rows.h"
#include "tutti/internal/ops/depthwise.h"

namespace tutti::ops::cpu {
namespace {

// `other` is the taps, or a tensor like x. Fills `result` row by row.
void for_sequences(decltype(convolve_frames) kernel, const at::Tensor& x, const at::Tensor& other,
                   int64_t taps, int64_t centre, const at::Tensor& result) {
  const DepthwiseShape shape{x.size(1), x.size(2), taps, centre};
  const int64_t size = shape.frames * shape.channels;
  const at::Tensor dense = x.contiguous();
  const at::Tensor dense_other = other.contiguous();
  const int64_t other_stride = other.dim() == 3 ? size : 0;
  const float* in = dense.data_ptr<float>();
  const float* second = dense_other.data_ptr<float>();
  float* out = result.data_ptr<float>();
  for_ranges(x.size(0), size * taps / 4, [&](int64_t begin, int64_t end) {
    for (int64_t b = begin; b < end; ++b) {
      kernel(shape, in + b * size, second + b * other_stride, out + b * result.stride(0));
    }
  });
}

at::Tensor convolve(const at::Tensor& x, const at::Tensor& taps, int64_t centre) {
  at::Tensor result = at::empty(x.sizes(), x.options());
  for_sequences(convolve_frames, x, taps, taps.size(0), centre, result);
  return result;
}

at::Tensor correlate(const at::Tensor& x, const at::Tensor& gradient, int64_t taps,
                     int64_t centre) {
  // Row by row and then summed, so that the threads do not decide the order.
  const at::Tensor rows = at::empty({x.size(0), taps, x.size(2)}, x.options());
  for_sequences(correlate_frames, x, gradient, taps, centre, rows);
  return rows.sum(0);
}

const Backend<DepthwiseKernel> kDepthwiseConvolution(c10::kCPU, {convolve, correlate},
                                                     {.empty_tensors = true, .autocast = true});

}  // namespace
}  // namespace tutti::ops::cpu
