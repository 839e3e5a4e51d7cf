#include "tutti/dp/internal/replicas/links.h"

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>

#include <utility>

namespace tutti::dp::internal {
namespace {

namespace autograd = torch::autograd;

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

}  // namespace tutti::dp::internal
