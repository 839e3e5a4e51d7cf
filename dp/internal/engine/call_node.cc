#include "tutti/dp/internal/engine/call_node.h"

#include <mutex>
#include <utility>

namespace tutti::dp::internal {
namespace {

class ResultBackward final : public torch::autograd::Node {
 public:
  ResultBackward(const torch::autograd::Edge& call, std::shared_ptr<const SavedCall> saved)
      : Node(torch::autograd::edge_list{call}),
        call_(static_cast<CallNode&>(*call.function)),
        saved_(std::move(saved)) {
    add_input(*this, tensor_at(call));
  }

  void release_variables() override {
    if (saved_) call_.keep(std::move(saved_));
  }

 private:
  std::vector<at::Tensor> apply(std::vector<at::Tensor>&& gradients) override {
    return std::move(gradients);
  }

  // The edge keeps it alive, but may lead there through an exit of the replica that made the call.
  CallNode& call_;
  std::shared_ptr<const SavedCall> saved_;
};

}  // namespace

void CallNode::keep(std::shared_ptr<const SavedCall> saved) {
  const std::lock_guard lock(mutex_);
  kept_.swap(saved);
}

torch::autograd::Edge result_edge(const torch::autograd::Edge& call,
                                  std::shared_ptr<const SavedCall> saved) {
  return {base_internal::make_node<ResultBackward>(call, std::move(saved)), 0};
}

void add_result(const at::Tensor& tensor, const base_internal::NodePtr& call,
                std::shared_ptr<const SavedCall> saved) {
  if (!tensor.defined()) {
    call->add_input_metadata(torch::autograd::Node::undefined_input());
    return;
  }
  const torch::autograd::Edge edge(call, call->add_input_metadata(tensor));
  torch::autograd::impl::set_gradient_edge(tensor, result_edge(edge, std::move(saved)));
}

}  // namespace tutti::dp::internal
