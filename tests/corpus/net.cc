#include "tutti/tests/corpus/net.h"

#include <ATen/CPUGeneratorImpl.h>

#include <string>

namespace tutti::corpus {

NetImpl::NetImpl(const Parts& parts, at::ScalarType type)
    : layers(parts.layers),
      generator(at::detail::createCPUGenerator(1)),
      engine(generator.current_seed()) {
  namespace nn = torch::nn;
  body = register_module("body", nn::Linear(kFeatures, kWidth));
  head = register_module("head", nn::Linear(kWidth, kClasses));
  gate = register_module("gate", nn::Linear(kWidth, kExperts));
  decoder = register_module("decoder", nn::Linear(kWidth, kFeatures));
  for (int64_t i = 0; i < kExperts; ++i)
    experts.emplace_back(register_module("expert" + std::to_string(i), nn::Linear(kWidth, kWidth)));
  embedding = register_module("embedding", nn::Embedding(kWords, kFeatures));
  activation = register_module("activation", nn::LeakyReLU());
  dropout = register_module("dropout", nn::Dropout(parts.dropout));
  if (parts.batch_norm) norm = register_module("norm", nn::BatchNorm1d(kWidth));
  if (parts.recurrent) gru = register_module("gru", nn::GRU(kFeatures, kWidth));

  centre = register_buffer("centre", torch::zeros({kWidth}));
  direction = register_buffer("direction", torch::ones({kWidth}));
  codes = register_buffer("codes", 0.3 * torch::randn({kCodes, kWidth}));
  usage = register_buffer("usage", torch::zeros({kCodes}));

  // Module::to would also convert BatchNorm's counter.
  for (const auto& tensors : {parameters(), buffers()}) {
    for (const Tensor& tensor : tensors) {
      if (tensor.is_floating_point()) tensor.set_data(tensor.detach().to(type));
    }
  }
}

Tensor NetImpl::hidden(const Tensor& x) {
  const Tensor h = body(x);
  return dropout(activation(norm.is_empty() ? h : norm(h)));
}

Tensor NetImpl::through_experts(const Tensor& h,
                                Tensor (*rows_of)(const Tensor& shares, int64_t expert)) {
  const Tensor shares = gate(h).softmax(1);
  Tensor mixed = h;
  for (int64_t expert = 0; expert < kExperts; ++expert) {
    const Tensor rows = rows_of(shares.detach(), expert);
    if (rows.numel() == 0) continue;
    const Tensor share = shares.index_select(0, rows).narrow(1, expert, 1);
    const Tensor part = experts[expert](h.index_select(0, rows)) * share;
    mixed = mixed.index_add(0, rows, part.to(h.scalar_type()));
  }
  return mixed;
}

Tensor NetImpl::nearest_code(const Tensor& h) const {
  return (h.detach().unsqueeze(1) - codes).square().sum(2).argmin(1);
}

}  // namespace tutti::corpus
