#include "tutti/dp/internal/communicators/rank_gathers.h"

#include <ATen/Functions.h>
#include <torch/csrc/autograd/functions/utils.h>

#include <stdexcept>
#include <utility>
#include <vector>

#include "tutti/internal/base/libtorch.h"

namespace tutti::dp::internal {
namespace {

class RankGatherBackward final : public torch::autograd::Node {
 public:
  RankGatherBackward(RankGathers& owner, std::string what, const at::Tensor& rows, int64_t offset)
      : Node(torch::autograd::collect_next_edges(rows, owner.last())),
        owner_(owner.weak_from_this()),
        what_(std::move(what)),
        offset_(offset),
        rows_(rows.size(0)) {}

 private:
  std::vector<at::Tensor> apply(std::vector<at::Tensor>&& gradients) override {
    const auto owner = owner_.lock();
    if (!owner) throw std::logic_error("the graph of this forward() has been freed");
    // A rank without a gradient gives no rows, so that an unused result leads to none.
    const auto own = gradients[0].defined()
                         ? gradients[0].unsqueeze(0)
                         : input_metadata(0).zeros_like().unsqueeze(0).narrow(0, 0, 0);
    const auto all = owner->gather("the gradient of " + what_, own).all;
    return {all.size(0) == 0 ? at::Tensor() : all.sum(0).narrow(0, offset_, rows_), at::Tensor()};
  }

  std::weak_ptr<RankGathers> owner_;
  std::string what_;
  int64_t offset_;
  int64_t rows_;
};

}  // namespace

Gathered RankGathers::gather(const std::string& what, const at::Tensor& rows) {
  Gathered whole = peers_.gather(what, rows.detach());
  // In a backward pass the ranks cannot know whether the others' gradients need one in turn.
  const bool in_backward = torch::autograd::get_current_graph_task_id() != -1;
  if (!(in_backward ? c10::GradMode::is_enabled() : torch::autograd::compute_requires_grad(rows)))
    return whole;
  const auto node = base_internal::make_node<RankGatherBackward>(*this, what, rows, whole.offset);
  whole.all = whole.all.variable_data();
  last_ = at::empty({}, whole.all.options());
  torch::autograd::set_history(whole.all, node);
  torch::autograd::set_history(last_, node);
  return whole;
}

}  // namespace tutti::dp::internal
