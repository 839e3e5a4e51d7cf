#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/nn/module.h>

#include <functional>
#include <string>
#include <vector>

namespace tutti::testing {

// Same shape, and equal to `tolerance` times the larger of 1 and the expected peak. Two undefined
// tensors are close. They may be on different devices.
::testing::AssertionResult close(const at::Tensor& actual, const at::Tensor& expected,
                                 double tolerance = 1e-9);

// close() for every parameter's gradient, every parameter, or every buffer.
::testing::AssertionResult same_gradients(const torch::nn::Module& actual,
                                          const torch::nn::Module& expected,
                                          double tolerance = 1e-9);
::testing::AssertionResult same_parameters(const torch::nn::Module& actual,
                                           const torch::nn::Module& expected,
                                           double tolerance = 1e-9);
::testing::AssertionResult same_buffers(const torch::nn::Module& actual,
                                        const torch::nn::Module& expected, double tolerance = 1e-9);

// The message of what `action` throws, or "no exception".
std::string error_of(const std::function<void()>& action);

// LibTorch's warnings during `action`, from any thread, one a line.
std::string warnings_of(const std::function<void()>& action);

// Matches a text that contains all the parts.
template <class... Parts>
auto says(const Parts&... parts) {
  return ::testing::AllOf(::testing::HasSubstr(parts)...);
}

// float64, on the CPU.
at::Tensor noise(at::IntArrayRef shape);

}  // namespace tutti::testing
