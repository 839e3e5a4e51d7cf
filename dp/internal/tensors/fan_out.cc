#include "tutti/dp/internal/tensors/fan_out.h"

#include <torch/csrc/autograd/functions/utils.h>

#include <algorithm>

#include "tutti/internal/base/libtorch.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/transport/link.h"
#include "tutti/internal/transport/streams.h"

namespace tutti::dp::internal {
namespace {

using transport_internal::move_to;
using transport_internal::order_after;

class FanOutBackward final : public MultiDeviceNode {
 public:
  explicit FanOutBackward(const at::Tensor& source)
      : MultiDeviceNode(torch::autograd::collect_next_edges(source)), device_(source.device()) {}

 private:
  std::vector<at::Tensor> combine(const std::vector<at::Tensor>& gradients) override {
    at::Tensor sum;
    for (const auto& gradient : gradients) sum = add_gradients(sum, move_to(gradient, device_));
    return {sum};
  }

  c10::Device device_;
};

}  // namespace

std::vector<at::Tensor> fan_out(const at::Tensor& tensor, const std::vector<c10::Device>& devices,
                                bool own_memory) {
  if (devices.size() == 1) return {move_to(tensor, devices[0])};
  const bool differentiable = torch::autograd::compute_requires_grad(tensor);
  const auto source = tensor.detach();
  std::vector<at::Tensor> copies;
  for (const auto device : devices) {
    if (device != source.device()) {
      copies.push_back(move_to(source, device));
    } else {
      copies.push_back(own_memory ? source.clone() : source.detach());
    }
  }
  if (differentiable) {
    const auto node = base_internal::make_node<FanOutBackward>(tensor);
    for (const auto& copy : copies) torch::autograd::set_history(copy, node);
  }
  return copies;
}

std::vector<at::Tensor> MultiDeviceNode::apply(std::vector<at::Tensor>&& gradients) {
  std::vector<c10::Device> devices;
  const auto include = [&](c10::Device device) {
    if (std::ranges::find(devices, device) == devices.end()) devices.push_back(device);
  };
  for (size_t i = 0; i < num_inputs(); ++i) include(input_metadata(i).device());
  for (const auto& edge : next_edges()) {
    if (edge.is_valid()) include(edge.function->input_metadata(edge.input_nr).device());
  }
  const auto canonical = stream();
  const auto streams =
      canonical ? transport_internal::current_streams(devices) : std::vector<c10::Stream>();

  for (const auto& other : streams) order_after(other, *canonical);
  const base_internal::NoAutocast no_autocast;
  auto results = combine(gradients);
  for (const auto& other : streams) order_after(*canonical, other);
  // The gradients were allocated on the streams of the forward pass, and are freed on return.
  for (size_t i = 0; i < num_inputs() && canonical; ++i) {
    const auto own = input_metadata(i).stream();
    if (!own.device().is_cpu() && std::ranges::find(streams, own) == streams.end()) {
      order_after(own, *canonical);
    }
  }
  return results;
}

at::Tensor add_gradients(const at::Tensor& a, const at::Tensor& b) {
  if (!a.defined() || !b.defined()) return a.defined() ? a : b;
  // LibTorch adds sparse to dense, but not the other way round.
  return a.layout() != at::kStrided && b.layout() == at::kStrided ? b.add(a) : a.add(b);
}

}  // namespace tutti::dp::internal
