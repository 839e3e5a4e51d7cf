#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "tutti/device/policy.h"
#include "tutti/train/python_model.h"

// Compares a PythonModel with what expected.py wrote.
namespace tutti::testing {

using Tensors = std::map<std::string, at::Tensor>;

inline constexpr double kOutputTolerance = 1e-4, kGradientTolerance = 1e-3;

// The largest differences from Python. NaN counts as infinite.
struct Differences {
  // Over the output's peak.
  double output = 0;
  // Over the peak of the parameter's own gradient, but at least a hundredth of the highest peak,
  // since some are zero but for rounding.
  double gradient = 0;
  std::string worst_parameter;
};

Tensors inputs_in(const Tensors& expected);
// The model's first output.
at::Tensor run_by_name(train::PythonModel& net, const Tensors& inputs);

// Runs the backward pass from `output`. Throws unless the parameters have Python's names.
Differences differences(const at::Tensor& output, const torch::nn::Module& net,
                        const Tensors& expected);
Differences differences_on(const device::Placement& placement, const std::filesystem::path& model,
                           const std::filesystem::path& expected);

}  // namespace tutti::testing
