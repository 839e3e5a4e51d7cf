#include "tutti/internal/ops/fused.h"

#include <ATen/autocast_mode.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include <optional>
#include <utility>

#include "tutti/internal/base/libtorch.h"
#include "tutti/internal/base/no_autocast.h"

namespace tutti::ops {
namespace {

namespace autograd = torch::autograd;

Tensors dense(Tensors tensors) {
  for (at::Tensor& tensor : tensors) {
    if (tensor.defined()) tensor = tensor.contiguous();
  }
  return tensors;
}

// The type that autocast gives products on this thread, if it is on.
std::optional<at::ScalarType> autocast_of(c10::DeviceType device) {
  if (!at::autocast::is_autocast_enabled(device)) return std::nullopt;
  return at::autocast::get_autocast_dtype(device);
}

// A reference needs autocast for the mixed types that a kernel got under it.
Tensors reference_under(std::optional<at::ScalarType> autocast, const BoundKernel& kernel,
                        const Tensors& inputs) {
  if (!autocast) return kernel.reference(inputs);
  const c10::DeviceType device = inputs[0].device().type();
  const auto restore = c10::make_scope_exit([device, on = at::autocast::is_autocast_enabled(device),
                                             type = at::autocast::get_autocast_dtype(device)] {
    at::autocast::set_autocast_enabled(device, on);
    at::autocast::set_autocast_dtype(device, type);
  });
  const base_internal::NoAutocastCache no_cache;
  at::autocast::set_autocast_enabled(device, true);
  at::autocast::set_autocast_dtype(device, *autocast);
  return kernel.reference(inputs);
}

class FusedBackward final : public autograd::Node {
 public:
  FusedBackward(std::unique_ptr<const BoundKernel> kernel, const Tensors& inputs)
      : Node(autograd::collect_next_edges(inputs)),
        kernel_(std::move(kernel)),
        autocast_(autocast_of(inputs[0].device().type())) {
    for (const at::Tensor& input : inputs) inputs_.emplace_back(input, /*is_output=*/false);
  }

  void keep(const at::Tensor& output, bool is_result) { outputs_.emplace_back(output, is_result); }

  void release_variables() override {
    for (auto& saved : inputs_) saved.reset_data();
    for (auto& saved : outputs_) saved.reset_data();
  }

 private:
  Tensors apply(Tensors&& gradients) override {
    Tensors inputs, outputs;
    std::vector<bool> wanted;
    for (const auto& saved : inputs_) {
      wanted.push_back(task_should_compute_output(inputs.size()));
      inputs.push_back(saved.unpack());
    }
    for (const auto& saved : outputs_) outputs.push_back(saved.unpack(getptr()));
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (!gradients[i].defined()) gradients[i] = input_metadata(i).zeros_like();
    }
    if (c10::GradMode::is_enabled() || autograd::isFwGradDefinedTensorList(gradients))
      return through_reference(inputs, gradients, wanted);
    return kernel_->backward({dense(inputs), outputs, dense(gradients), wanted});
  }

  Tensors through_reference(Tensors inputs, const Tensors& gradients,
                            const std::vector<bool>& wanted) const {
    const bool create_graph = c10::GradMode::is_enabled();
    const c10::AutoGradMode record(true);
    Tensors targets;
    for (size_t i = 0; i < inputs.size(); ++i) {
      // One input may be computed from another. An alias takes only the direct part.
      if (wanted[i]) targets.push_back(inputs[i] = inputs[i].alias());
    }
    Tensors found = autograd::grad(reference_under(autocast_, *kernel_, inputs), targets, gradients,
                                   /*retain_graph=*/true, create_graph, /*allow_unused=*/true);
    Tensors result(inputs.size());
    for (size_t i = 0, next = 0; i < inputs.size(); ++i) {
      if (wanted[i]) result[i] = found[next++];
    }
    return result;
  }

  std::unique_ptr<const BoundKernel> kernel_;
  std::optional<at::ScalarType> autocast_;
  std::vector<autograd::SavedVariable> inputs_;
  std::vector<autograd::SavedVariable> outputs_;
};

}  // namespace

Tensors run_with_autograd(std::unique_ptr<const BoundKernel> kernel, const Tensors& inputs,
                          std::optional<size_t> results) {
  Tensors outputs;
  {
    const at::AutoDispatchBelowADInplaceOrView no_graph;
    outputs = kernel->forward(dense(inputs));
  }
  const Tensors notes(outputs.begin() + results.value_or(outputs.size()), outputs.end());
  outputs.resize(outputs.size() - notes.size());
  if (!autograd::compute_requires_grad(inputs)) return outputs;
  const auto node = base_internal::make_node<FusedBackward>(std::move(kernel), inputs);
  for (const at::Tensor& output : outputs) {
    autograd::set_history(output, node);
    if (!results) node->keep(output, /*is_result=*/true);
  }
  for (const at::Tensor& note : notes) node->keep(note, /*is_result=*/false);
  return outputs;
}

}  // namespace tutti::ops
