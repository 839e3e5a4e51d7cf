#pragma once

#include <c10/util/Exception.h>
#include <gmock/gmock.h>
#include <torch/types.h>

#include <cmath>
#include <exception>
#include <string>
#include <vector>

namespace tutti::audio {

// The largest difference, as a share of the largest expected magnitude. Infinite if the shapes
// differ or a value is NaN.
inline double error_to_peak(const torch::Tensor& actual, const torch::Tensor& expected) {
  if (actual.sizes() != expected.sizes()) return HUGE_VAL;
  if (expected.numel() == 0) return 0;
  const auto wanted = expected.detach().cpu().to(torch::kDouble);
  const auto error = (actual.detach().cpu() - wanted).abs().max().item<double>();
  if (std::isnan(error)) return HUGE_VAL;
  return error == 0 ? 0 : error / wanted.abs().max().item<double>();
}

// Matches a function that throws with `text` in its message.
inline auto Complains(const std::string& text) {
  return ::testing::ThrowsMessage<std::exception>(::testing::HasSubstr(text));
}

// Collects what TORCH_WARN says on this thread.
struct Warnings : c10::WarningHandler {
  void process(const c10::Warning& warning) override { messages.push_back(warning.msg()); }

  std::vector<std::string> messages;
  c10::WarningUtils::WarningHandlerGuard guard{this};
};

}  // namespace tutti::audio
