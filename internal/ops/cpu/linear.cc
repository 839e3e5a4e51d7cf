#include <ATen/Functions.h>

#include "tutti/internal/ops/backends.h"
#include "tutti/internal/ops/cpu/floats.h"
#include "tutti/internal/ops/cpu/product.h"
#include "tutti/internal/ops/linear.h"

namespace tutti::ops::cpu {
namespace {

at::Tensor linear_forward(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  at::Tensor result = at::empty({x.size(0), weight.size(0)}, x.options());
  multiply_on_threads({.rows = x.size(0),
                       .columns = weight.size(0),
                       .depth = x.size(1),
                       .a = {x.data_ptr<float>(), x.stride(0), x.stride(1)},
                       .b = {weight.data_ptr<float>(), weight.stride(1), weight.stride(0)},
                       .bias = floats(bias),
                       .out = result.data_ptr<float>()});
  return result;
}

const Backend<LinearKernel> kLinear(c10::kCPU, {linear_forward});

}  // namespace
}  // namespace tutti::ops::cpu
