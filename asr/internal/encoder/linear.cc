#include "tutti/asr/internal/encoder/linear.h"

#include <ATen/ops/empty.h>

#include <cmath>

#include "tutti/internal/ops/dropout.h"
#include "tutti/internal/ops/linear.h"

namespace tutti::asr::internal {
namespace {

thread_local int loading = 0;

}  // namespace

WeightsWillBeLoaded::WeightsWillBeLoaded() { ++loading; }
WeightsWillBeLoaded::~WeightsWillBeLoaded() { --loading; }

LinearImpl::LinearImpl(int64_t inputs, int64_t outputs, bool with_bias) {
  const auto drawn = [&](at::IntArrayRef shape) {
    const double bound = 1 / std::sqrt(inputs);
    return loading > 0 ? at::empty(shape) : at::empty(shape).uniform_(-bound, bound);
  };
  weight = register_parameter("weight", drawn({outputs, inputs}));
  if (with_bias) bias = register_parameter("bias", drawn({outputs}));
}

at::Tensor LinearImpl::forward(const at::Tensor& x) const {
  return packed_ ? (*packed_)(x) : ops::tiled_linear(x, weight, bias);
}

at::Tensor LinearImpl::activated(const at::Tensor& x, double dropout) const {
  return packed_ ? (*packed_)(x, ops::cpu::Activation::kSilu)
                 : ops::silu_dropout(forward(x), dropout);
}

at::Tensor LinearImpl::added_to(const at::Tensor& base, const at::Tensor& x, double share,
                                double dropout) const {
  if (!packed_) return ops::add_dropout(base, forward(x), share, dropout);
  packed_->add_to(base, x, static_cast<float>(share));
  return base;
}

void LinearImpl::freeze(ops::Packing packing) {
  packed_.emplace(weight, bias, packing);
  weight.set_data(at::empty({0}));
}

}  // namespace tutti::asr::internal
