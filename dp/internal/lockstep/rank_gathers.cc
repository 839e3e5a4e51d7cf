#include "tutti/dp/internal/lockstep/rank_gathers.h"

#include <ATen/Functions.h>
#include <torch/csrc/autograd/functions/utils.h>

#include <stdexcept>
#include <utility>
#include <vector>

#include "tutti/dp/internal/tensors/buckets.h"
#include "tutti/internal/base/libtorch.h"

namespace tutti::dp::internal {
namespace {

class RankGatherBackward final : public torch::autograd::Node {
 public:
  RankGatherBackward(RankGathers& owner, std::string what, const at::Tensor& own,
                     std::optional<int64_t> offset)
      : Node(torch::autograd::collect_next_edges(own, owner.last())),
        owner_(owner.weak_from_this()),
        what_(std::move(what)),
        offset_(offset),
        rows_(offset ? own.size(0) : 0) {}

 private:
  std::vector<at::Tensor> apply(std::vector<at::Tensor>&& gradients) override {
    const auto owner = owner_.lock();
    if (!owner) throw std::logic_error("the graph of this forward() has been freed");
    // If no rank has a gradient there is none, as for any unused result.
    const bool present = gradients[0].defined();
    const auto own = present ? gradients[0] : input_metadata(0).zeros_like();
    const auto type = own.scalar_type();
    const auto sum = owner->sum("the gradient of " + what_, own.to(type_in_transit(type)), present);
    if (!sum.defined()) return {at::Tensor(), at::Tensor()};
    return {(offset_ ? sum.narrow(0, *offset_, rows_) : sum).to(type), at::Tensor()};
  }

  std::weak_ptr<RankGathers> owner_;
  std::string what_;
  std::optional<int64_t> offset_;
  int64_t rows_;
};

}  // namespace

Gathered RankGathers::gather(const std::string& what, const at::Tensor& rows) {
  Gathered whole = peers_.gather(what, rows);
  whole.all = attach(whole.all, what, rows, whole.offset);
  return whole;
}

at::Tensor RankGathers::sum(const std::string& what, const at::Tensor& tensor, bool present) {
  const auto total = peers_.sum(what, tensor, present);
  return total.defined() ? attach(total, what, tensor, std::nullopt) : total;
}

at::Tensor RankGathers::known_sum(const std::string& what, const at::Tensor& tensor) {
  return attach(tensor.detach(), what, tensor, std::nullopt);
}

at::Tensor RankGathers::attach(const at::Tensor& result, const std::string& what,
                               const at::Tensor& own, std::optional<int64_t> offset) {
  // In a backward pass the ranks cannot know whether the others' gradients need one in turn.
  const bool in_backward = torch::autograd::get_current_graph_task_id() != -1;
  if (!(in_backward ? c10::GradMode::is_enabled() : torch::autograd::compute_requires_grad(own)))
    return result;
  const auto node = base_internal::make_node<RankGatherBackward>(*this, what, own, offset);
  auto attached = result.variable_data();
  last_ = at::empty({}, attached.options());
  torch::autograd::set_history(attached, node);
  torch::autograd::set_history(last_, node);
  return attached;
}

}  // namespace tutti::dp::internal
