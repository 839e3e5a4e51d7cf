#include "tutti/kernels/internal/dropout.h"

#include <ATen/ops/dropout.h>
#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/custom_function.h>

#include <cstdint>

#include "tutti/kernels/internal/dropout_rows.h"
#include "tutti/kernels/internal/threads.h"

namespace tutti::kernels::internal {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct Dropout : torch::autograd::Function<Dropout> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, int64_t key, double p) {
    context->saved_data["key"] = key;
    context->saved_data["p"] = p;
    const at::Tensor dense = x.contiguous();
    at::Tensor result = at::empty(x.sizes(), x.options());
    const float* in = dense.data_ptr<float>();
    float* out = result.data_ptr<float>();
    for_ranges(x.numel(), 1,
               [&](int64_t begin, int64_t end) { drop_elements(in, begin, end, key, p, out); });
    return result;
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    auto& saved = context->saved_data;
    return {apply(gradients[0], saved["key"].toInt(), saved["p"].toDouble()), {}, {}};
  }
};

}  // namespace

at::Tensor counter_dropout(const at::Tensor& x, double p, bool training) {
  if (!training || p == 0) return x;
  if (!x.is_cpu() || x.scalar_type() != at::kFloat) return at::dropout(x, p, /*train=*/true);
  return Dropout::apply(x, at::empty({}, at::kLong).random_().item<int64_t>(), p);
}

}  // namespace tutti::kernels::internal
