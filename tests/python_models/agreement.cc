#include "tutti/tests/python_models/agreement.h"

#include <torch/torch.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "tutti/dp/data_parallel.h"
#include "tutti/train/weights.h"

namespace tutti::testing {
namespace {

Tensors with_prefix(const Tensors& tensors, const std::string& prefix) {
  Tensors found;
  for (const auto& [name, tensor] : tensors) {
    if (name.starts_with(prefix)) found[name.substr(prefix.size())] = tensor;
  }
  return found;
}

double peak(const at::Tensor& tensor) {
  const auto value = tensor.abs().max().item<double>();
  return std::isnan(value) ? std::numeric_limits<double>::infinity() : value;
}

}  // namespace

Tensors inputs_in(const Tensors& expected) { return with_prefix(expected, "input."); }

at::Tensor run_by_name(train::PythonModel& net, const Tensors& inputs) {
  const c10::IValue result = net->call({}, {inputs.begin(), inputs.end()});
  return result.isTensor() ? result.toTensor() : result.toGenericDict().begin()->value().toTensor();
}

Differences differences(const at::Tensor& output, const torch::nn::Module& net,
                        const Tensors& expected) {
  const at::Tensor& python = expected.at("output");
  const Tensors gradients = with_prefix(expected, "gradient.");
  TORCH_CHECK(output.sizes() == python.sizes(), "the output has shape ", output.sizes());
  TORCH_CHECK(net.parameters().size() == gradients.size(), "Python has other parameters");
  (output * expected.at("cotangent").to(output.device())).sum().backward();

  Differences found;
  found.output = peak(output.cpu() - python) / peak(python);
  double highest = 0;
  for (const auto& item : gradients) highest = std::max(highest, peak(item.second));
  for (const auto& parameter : net.named_parameters()) {
    TORCH_CHECK(gradients.contains(parameter.key()), "Python lacks ", parameter.key());
    const at::Tensor& theirs = gradients.at(parameter.key());
    const at::Tensor& ours = parameter->grad();
    const double difference =
        peak(ours.defined() ? ours.cpu() - theirs : theirs) / std::max(peak(theirs), highest / 100);
    if (difference <= found.gradient) continue;
    found.gradient = difference;
    found.worst_parameter = parameter.key();
  }
  return found;
}

Differences differences_on(const device::Placement& placement, const std::filesystem::path& model,
                           const std::filesystem::path& expected) {
  const Tensors python = train::load_tensors(expected);
  const auto make = [&] {
    train::PythonModel net(model);
    net->to(python.at("output").scalar_type());
    return net;
  };
  dp::DataParallel parallel(
      make, placement,
      {.group = dp::ProcessGroup::from_environment(), .same_batch_on_all_ranks = true});
  return differences(parallel.apply(run_by_name, inputs_in(python)), *parallel.module(), python);
}

}  // namespace tutti::testing
