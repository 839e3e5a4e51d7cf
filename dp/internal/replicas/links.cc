#include "tutti/dp/internal/replicas/links.h"

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>

#include <utility>

#include "tutti/dp/internal/tensors/buckets.h"
#include "tutti/dp/internal/tensors/fan_out.h"

namespace tutti::dp::internal {
namespace {

namespace autograd = torch::autograd;

// After one empty input come each replica's parameters in turn.
class ReplicateBackward final : public MultiDeviceNode {
 public:
  // The lowest number keeps it out of any checkpoint that is running when it is made.
  ReplicateBackward(autograd::edge_list edges, c10::Device device, int64_t bucket_bytes)
      : MultiDeviceNode(/*sequence_nr=*/0, std::move(edges)),
        device_(device),
        bucket_bytes_(bucket_bytes) {}

 private:
  std::vector<at::Tensor> combine(const std::vector<at::Tensor>& gradients) override {
    std::vector<at::Tensor> sums(num_outputs());
    for (auto first = gradients.begin() + 1; first != gradients.end(); first += num_outputs()) {
      const auto moved = move_all({first, first + num_outputs()}, device_, bucket_bytes_);
      for (size_t i = 0; i < sums.size(); ++i) sums[i] = add_gradients(sums[i], moved[i]);
    }
    return sums;
  }

  c10::Device device_;
  int64_t bucket_bytes_;
};

autograd::Edge exchange_edge(const at::Tensor& parameter, autograd::Edge edge) {
  auto* meta = autograd::impl::materialize_autograd_meta(parameter);
  // Autograd would rebuild the grad_fn of a view whose memory has changed since it last looked.
  if (auto* view = autograd::impl::get_view_autograd_meta(parameter); view && view->has_bw_view()) {
    view->set_attr_version(parameter._version());
  }
  std::swap(meta->grad_fn_, edge.function);
  std::swap(meta->output_nr_, edge.input_nr);
  return edge;
}

}  // namespace

void Links::add(const at::Tensor& parameter, const base_internal::NodePtr& node) {
  add(parameter, {node, node->add_input_metadata(parameter)});
}

void Links::add(const at::Tensor& parameter, autograd::Edge edge) {
  links_.push_back({parameter, exchange_edge(parameter, std::move(edge))});
}

void Links::clear() {
  for (; !links_.empty(); links_.pop_back()) {
    exchange_edge(links_.back().parameter, std::move(links_.back().before));
  }
}

void link_to_master(const std::vector<const std::vector<at::Tensor>*>& parameters,
                    int64_t bucket_bytes, Links& links) {
  // The old node keeps the master's accumulators alive, and with them the streams of an old call.
  links.clear();
  std::vector<size_t> trainable;
  autograd::edge_list edges;
  for (size_t i = 0; i < parameters[0]->size(); ++i) {
    if (!(*parameters[0])[i].requires_grad()) continue;
    trainable.push_back(i);
    edges.push_back(autograd::impl::gradient_edge((*parameters[0])[i]));
  }
  if (trainable.empty() || parameters.size() == 1) return;
  const auto node = base_internal::make_node<ReplicateBackward>(
      std::move(edges), (*parameters[0])[0].device(), bucket_bytes);
  // An input that stays empty puts the node on the master's thread and stream. There it follows the
  // master's own backward, so the order of additions is fixed.
  node->add_input_metadata((*parameters[0])[0]);
  for (size_t replica = 1; replica < parameters.size(); ++replica) {
    for (const size_t i : trainable) links.add((*parameters[replica])[i], node);
  }
}

}  // namespace tutti::dp::internal
