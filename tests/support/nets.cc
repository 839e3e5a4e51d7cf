#include "tutti/tests/support/nets.h"

#include <ATen/CPUGeneratorImpl.h>

namespace tutti::testing {

Kit::Kit() {
  register_module("first", in);
  register_module("out", out);
  register_module("spare", spare);
  register_module("norm", norm);
  state = register_buffer("state", at::zeros({4}, at::kDouble));
  // Module::to would make the batch counter a double too.
  for (const auto& tensor : parameters()) tensor.set_data(tensor.to(at::kDouble));
  for (const auto& tensor : {norm->running_mean, norm->running_var})
    tensor.set_data(tensor.to(at::kDouble));
}

Net make_kit() {
  auto net = std::make_shared<Kit>();
  const auto generator = at::detail::createCPUGenerator(1);
  for (const auto& parameter : net->parameters()) parameter.data().normal_(0, 0.5, generator);
  return net;
}

at::Tensor normalized(Net& net, const at::Tensor& x) { return net->normalized(x); }

at::Tensor widen(const at::Tensor& y) { return at::cat({y, y.narrow(1, 0, 1).sin()}, 1); }

dp::Loss squares(const at::Tensor& output) {
  return {.sum = output.sub(0.5).square().sum(), .count = output.size(0)};
}
dp::Loss plain_loss(Net& net, const at::Tensor& x) { return squares(net->forward(x)); }
dp::Loss normalized_loss(Net& net, const at::Tensor& x) { return squares(net->normalized(x)); }

at::Tensor reference_step(Net& net, const Step& step, const at::Tensor& x) {
  const auto [sum, count] = step(net, x);
  const auto mean = count.tensor().defined() ? sum.div(count.tensor()) : sum.div(count.number());
  mean.backward();
  return mean.detach();
}

void expect_step_matches(dp::DataParallel<Net>& parallel, Net& reference, const Step& step,
                         const at::Tensor& x, const dp::Split& split) {
  SCOPED_TRACE(c10::str(parallel.size(), " replicas, ", x.size(0), " rows"));
  EXPECT_TRUE(close(parallel.backward(split, step, x), reference_step(reference, step, x)));
  EXPECT_TRUE(same_gradients(*parallel.module(), *reference));
  EXPECT_TRUE(same_buffers(*parallel.module(), *reference));
}

}  // namespace tutti::testing
