#include "tutti/dp/collective/collectives.h"

#include <ATen/Functions.h>
#include <torch/csrc/autograd/functions/utils.h>

#include <stdexcept>
#include <string>
#include <utility>

#include "tutti/dp/internal/workers/context.h"
#include "tutti/dp/internal/workers/recompute.h"
#include "tutti/dp/internal/workers/rendezvous.h"
#include "tutti/dp/internal/workers/tape.h"
#include "tutti/internal/base/libtorch.h"
#include "tutti/internal/base/no_autocast.h"

namespace tutti::dp {
namespace {

using internal::ReplicaContext;

at::Tensor gather(const std::string& label, const at::Tensor& rows);

// For a replica that runs its own backward: meets the others there, to sum their gradients.
class GatherBackward final : public torch::autograd::Node {
 public:
  GatherBackward(const at::Tensor& rows, std::string label, int64_t offset)
      : Node(torch::autograd::collect_next_edges(rows)),
        label_(std::move(label)),
        offset_(offset),
        rows_(rows.size(0)) {}

 private:
  std::vector<at::Tensor> apply(std::vector<at::Tensor>&& gradients) override {
    if (!ReplicaContext::current()) {
      throw std::logic_error(
          "a tensor made inside DataParallel::backward was differentiated outside it");
    }
    const auto gradient = gradients[0].defined() ? gradients[0] : input_metadata(0).zeros_like();
    return {gather("the gradient of " + label_, gradient.unsqueeze(0))
                .sum(0)
                .narrow(0, offset_, rows_)};
  }

  std::string label_;
  int64_t offset_;
  int64_t rows_;
};

at::Tensor gather(const std::string& label, const at::Tensor& rows) {
  auto& context = *ReplicaContext::current();
  const base_internal::NoAutocast no_autocast;
  std::string what = label + " on " + c10::toString(rows.scalar_type()) + " [*";
  for (const auto size : rows.sizes().slice(1)) what += ", " + std::to_string(size);
  what += "]";
  if (!context.rendezvous.options().own_backward) {
    return context.rendezvous.gather(context.member, what, rows).all;
  }
  auto [all, offset] = context.rendezvous.gather(context.member, what, rows.detach());
  if (torch::autograd::compute_requires_grad(rows)) {
    all = all.variable_data();
    torch::autograd::set_history(all,
                                 base_internal::make_node<GatherBackward>(rows, label, offset));
    context.collective_results.push_back(all);
  }
  return all;
}

bool is_alone() {
  return !ReplicaContext::current() || ReplicaContext::current()->rendezvous.is_alone();
}

void check_dense(const char* function, const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.layout() != at::kStrided) {
    throw std::invalid_argument(c10::str("dp::", function, " needs a defined, dense tensor"));
  }
}

}  // namespace

at::Tensor internal::all_gather_as(const char* name, const at::Tensor& tensor) {
  if (!is_alone() || !ReplicaContext::current()) check_whole_batch();
  if (is_alone()) return tensor;
  const auto run = [&](const at::Tensor& rows) {
    return gather(
        name + (" (collective " + std::to_string(++ReplicaContext::current()->collectives) + ")"),
        rows);
  };
  return Tape::current() ? Tape::current()->collective(tensor, run) : run(tensor);
}

at::Tensor all_reduce(const at::Tensor& tensor) {
  check_dense("all_reduce", tensor);
  const base_internal::NoAutocast no_autocast;
  return internal::all_gather_as("all_reduce", tensor.unsqueeze(0))
      .sum(0, false, tensor.scalar_type());
}

at::Tensor all_gather(const at::Tensor& tensor) {
  check_dense("all_gather", tensor);
  if (tensor.dim() == 0) {
    throw std::invalid_argument(
        "dp::all_gather joins along axis 0, so unsqueeze a 0-d tensor first");
  }
  return internal::all_gather_as("all_gather", tensor);
}

void barrier() { internal::all_gather_as("barrier", at::empty({0}, at::kByte)); }

size_t replica_index() {
  const auto* context = ReplicaContext::current();
  return context ? context->replica : 0;
}

}  // namespace tutti::dp
