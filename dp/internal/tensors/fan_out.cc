#include "tutti/dp/internal/tensors/fan_out.h"

#include <ATen/SequenceNumber.h>
#include <torch/csrc/autograd/functions/utils.h>

#include <algorithm>

#include "tutti/dp/internal/tensors/buckets.h"
#include "tutti/dp/internal/tensors/graph.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/transport/link.h"
#include "tutti/internal/transport/streams.h"

namespace tutti::dp::internal {
namespace {

using transport_internal::move_to;
using transport_internal::order_after;

class FanOutBackward final : public torch::autograd::Node {
 public:
  FanOutBackward(const std::vector<at::Tensor>& sources, uint64_t sequence_nr, int64_t bucket_bytes)
      : Node(sequence_nr, edges_of(sources)),
        device_(sources[0].device()),
        bucket_bytes_(bucket_bytes) {}

 private:
  // The gradients come from several devices. The engine orders only one stream after their
  // producers, and only that one before their consumers; this extends it to all.
  std::vector<at::Tensor> apply(std::vector<at::Tensor>&& gradients) override {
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
    auto results = add_up(gradients);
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

  std::vector<at::Tensor> add_up(const std::vector<at::Tensor>& gradients) const {
    std::vector<at::Tensor> sums(num_outputs());
    for (auto first = gradients.begin(); first != gradients.end(); first += num_outputs()) {
      // A bucket would cost a lone gradient a copy, and its strides.
      const auto moved = sums.size() == 1
                             ? std::vector{move_to(*first, device_)}
                             : move_all({first, first + num_outputs()}, device_, bucket_bytes_);
      for (size_t i = 0; i < sums.size(); ++i) sums[i] = add_gradients(sums[i], moved[i]);
    }
    return sums;
  }

  c10::Device device_;
  int64_t bucket_bytes_;
};

}  // namespace

base_internal::NodePtr node_for_copies(const std::vector<at::Tensor>& sources, uint64_t sequence_nr,
                                       int64_t bucket_bytes) {
  return base_internal::make_node<FanOutBackward>(sources, sequence_nr, bucket_bytes);
}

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
    const auto node =
        node_for_copies({tensor}, at::sequence_number::get_and_increment(), kDefaultBucketBytes);
    for (const auto& copy : copies) torch::autograd::set_history(copy, node);
  }
  return copies;
}

at::Tensor add_gradients(const at::Tensor& a, const at::Tensor& b) {
  if (!a.defined() || !b.defined()) return a.defined() ? a : b;
  // LibTorch adds sparse to dense, but not the other way round.
  return a.layout() != at::kStrided && b.layout() == at::kStrided ? b.add(a) : a.add(b);
}

}  // namespace tutti::dp::internal
