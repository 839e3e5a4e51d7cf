#pragma once

#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/linear.h>
#include <torch/utils.h>

#include <functional>
#include <memory>

#include "tutti/dp/data_parallel.h"
#include "tutti/tests/support/checks.h"
#include "tutti/tests/support/devices.h"

namespace tutti::testing {

// A float64 model of parts, for tests whose functions choose among them. It is not Cloneable.
struct Kit : torch::nn::Module {
  Kit();

  // [B, 4] -> [B, 3]
  at::Tensor forward(const at::Tensor& x) { return out(in(x).tanh()); }
  at::Tensor normalized(const at::Tensor& x) { return out(norm(in(x)).tanh()); }

  torch::nn::Linear in{4, 6};
  torch::nn::Linear out{6, 3};
  torch::nn::Linear spare{4, 3};
  torch::nn::BatchNorm1d norm{6};
  at::Tensor state;
  double temperature = 1;
};

using Net = std::shared_ptr<Kit>;

// The same weights on every call.
Net make_kit();

// net->normalized(x), as a function for apply().
at::Tensor normalized(Net& net, const at::Tensor& x);

// One Kit's output as another's input: [B, 3] -> [B, 4].
at::Tensor widen(const at::Tensor& y);

using Step = std::function<dp::Loss(Net&, at::Tensor)>;

dp::Loss squares(const at::Tensor& output);
dp::Loss plain_loss(Net& net, const at::Tensor& x);
dp::Loss normalized_loss(Net& net, const at::Tensor& x);

// Runs `step` on the unwrapped model, with backward, and returns the mean.
at::Tensor reference_step(Net& net, const Step& step, const at::Tensor& x);

// Checks one backward() against the unwrapped model: the loss, gradients and buffers.
void expect_step_matches(dp::DataParallel<Net>& parallel, Net& reference, const Step& step,
                         const at::Tensor& x, const dp::Split& split = {});

}  // namespace tutti::testing
