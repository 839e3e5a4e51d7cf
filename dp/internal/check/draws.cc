#include "tutti/dp/internal/check/draws.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Functions.h>

#include <algorithm>
#include <array>
#include <string>

#include "tutti/dp/internal/workers/intercept.h"

namespace tutti::dp::internal {
namespace {

// Masks made by `rand > p` and by `rand < p` each keep everything in one of the trials.
constexpr std::array kUniform = {0.93, 0.07, 0.6};
constexpr std::array kNormal = {0.6, -0.9, 0.3};
constexpr double kLeastSeed = 1000;

// What an operator that fills its first argument gives for a single element.
at::Tensor single_draw(const c10::OperatorHandle& op, torch::jit::Stack arguments, uint64_t seed) {
  arguments.front() = at::empty({}, arguments.front().toTensor().scalar_type());
  arguments.back() = at::detail::createCPUGenerator(seed);
  op.callBoxed(arguments);
  return arguments.front().toTensor();
}

at::Tensor argument_as_tensor(const c10::IValue& value) {
  return value.isTensor() ? value.toTensor().detach()
                          : at::scalar_tensor(value.toDouble(), at::kDouble);
}

// Undefined if the result is to stay.
at::Tensor common_value(const c10::OperatorHandle& op, const torch::jit::Stack& arguments,
                        const at::Tensor& result, int trial, int probe) {
  const std::string& name = op.schema().name();
  const size_t choice = trial % kUniform.size();
  const auto argument = [&](size_t place) { return argument_as_tensor(arguments[place]); };
  if (name == "aten::bernoulli_") return argument(1).gt(0);
  if (name == "aten::uniform_") return argument(1).lerp(argument(2), kUniform[choice]);
  if (name == "aten::normal_") return argument(1).add(argument(2), kNormal[choice]);
  if (name == "aten::normal") return argument(0).add(argument(1), kNormal[choice]);
  if (name == "aten::randperm") return at::arange(result.numel()).roll(1);
  if (name == "aten::_standard_gamma") return argument(0);
  if (name == "aten::poisson") return argument(0).round();
  if (name == "aten::_sample_dirichlet")
    return argument(0).div(argument(0).sum(-1, /*keepdim=*/true));
  for (const char* filler : {"aten::random_", "aten::exponential_", "aten::geometric_",
                             "aten::log_normal_", "aten::cauchy_"}) {
    if (name != filler) continue;
    const at::Tensor value = single_draw(op, arguments, trial);
    const at::Tensor varying = single_draw(op, arguments, trial + 1000 * (probe + 1));
    return result.numel() == 1 && value.maximum(varying).item<double>() > kLeastSeed ? varying
                                                                                     : value;
  }
  return {};
}

}  // namespace

bool draws_mask(const c10::OperatorHandle& op) {
  const auto is_named = [&](const char* part) {
    return op.schema().name().find(part) != std::string::npos;
  };
  return std::ranges::any_of(std::array{"bernoulli_", "dropout", "attention", "rnn"}, is_named);
}

void draw_alike(const c10::OperatorHandle& op, torch::jit::Stack& stack,
                const std::function<void()>& run, int trial, int probe) {
  const auto& schema = op.schema();
  const size_t count = schema.arguments().size();
  const size_t first = stack.size() - count;
  for (size_t i = 0; i < count; ++i) {
    const std::string& name = schema.arguments()[i].name();
    const bool is_rate = name == "dropout" || name == "dropout_p" ||
                         (name == "p" && schema.name() == "aten::native_dropout");
    if (is_rate && stack[first + i].isDouble()) stack[first + i] = 0.0;
  }
  const torch::jit::Stack arguments(stack.end() - static_cast<std::ptrdiff_t>(count), stack.end());
  run();
  if (stack.size() == first || !stack[first].isTensor()) return;
  const c10::impl::ExcludeDispatchKeyGuard unseen(kInterceptKey);
  const at::Tensor& result = stack[first].toTensor();
  const at::Tensor value = common_value(op, arguments, result, trial, probe);
  if (value.defined()) result.variable_data().copy_(value);
}

}  // namespace tutti::dp::internal
