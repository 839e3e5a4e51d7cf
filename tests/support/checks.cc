#include "tutti/tests/support/checks.h"

#include <ATen/Functions.h>

#include <algorithm>

namespace tutti::testing {
namespace {

using Named = torch::OrderedDict<std::string, at::Tensor>;

::testing::AssertionResult all_close(const Named& actual, const Named& expected, double tolerance,
                                     bool gradients) {
  if (actual.keys() != expected.keys()) return ::testing::AssertionFailure() << "the names differ";
  for (const auto& item : expected) {
    const auto& other = actual[item.key()];
    auto result = gradients ? close(other.grad(), item->grad(), tolerance)
                            : close(other, item.value(), tolerance);
    if (!result) return result << " for '" << item.key() << "'";
  }
  return ::testing::AssertionSuccess();
}

}  // namespace

::testing::AssertionResult close(const at::Tensor& actual, const at::Tensor& expected,
                                 double tolerance) {
  if (actual.defined() != expected.defined()) {
    return ::testing::AssertionFailure()
           << "expected " << (expected.defined() ? "a defined" : "an undefined") << " tensor";
  }
  if (!expected.defined()) return ::testing::AssertionSuccess();
  if (actual.sizes() != expected.sizes() || actual.scalar_type() != expected.scalar_type()) {
    return ::testing::AssertionFailure()
           << c10::str("got ", actual.scalar_type(), actual.sizes(), ", expected ",
                       expected.scalar_type(), expected.sizes());
  }
  if (expected.numel() == 0) return ::testing::AssertionSuccess();
  const auto wide = [](const at::Tensor& t) {
    return t.detach().cpu().to_dense().to(t.is_complex() ? at::kComplexDouble : at::kDouble);
  };
  const auto error = wide(actual).sub(wide(expected)).abs().max().item<double>();
  const auto peak = wide(expected).abs().max().item<double>();
  if (error <= tolerance * std::max(1.0, peak)) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "off by " << error << " with a peak of " << peak;
}

::testing::AssertionResult same_gradients(const torch::nn::Module& actual,
                                          const torch::nn::Module& expected, double tolerance) {
  return all_close(actual.named_parameters(), expected.named_parameters(), tolerance, true);
}

::testing::AssertionResult same_parameters(const torch::nn::Module& actual,
                                           const torch::nn::Module& expected, double tolerance) {
  return all_close(actual.named_parameters(), expected.named_parameters(), tolerance, false);
}

::testing::AssertionResult same_buffers(const torch::nn::Module& actual,
                                        const torch::nn::Module& expected, double tolerance) {
  return all_close(actual.named_buffers(), expected.named_buffers(), tolerance, false);
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "no exception";
}

std::string warnings_of(const std::function<void()>& action) {
  // Warning handlers belong to a thread, but the default one writes to standard error.
  ::testing::internal::CaptureStderr();
  const auto error = error_of(action);
  auto text = ::testing::internal::GetCapturedStderr();
  EXPECT_EQ(error, "no exception");
  return text;
}

at::Tensor noise(at::IntArrayRef shape) { return at::randn(shape, at::kDouble); }

}  // namespace tutti::testing
