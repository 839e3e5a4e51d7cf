#include "tutti/dp/internal/engine/model_guard.h"

#include <torch/csrc/autograd/variable.h>

#include "tutti/dp/internal/replicas/layers.h"
#include "tutti/dp/internal/workers/refusal.h"

namespace tutti::dp::internal {
namespace {

// flatten_parameters() moves these for cuDNN, and keeps their values.
bool may_be_flattened(const std::string& name, const at::Tensor& parameter) {
  const auto last = name.substr(name.rfind('.') + 1);
  return parameter.is_cuda() && (last.starts_with("weight_") || last.starts_with("bias_")) &&
         last.find("_l") != std::string::npos;
}

}  // namespace

ModelGuard::Mark ModelGuard::mark_of(const at::Tensor& tensor) {
  return {.memory = tensor.has_storage() ? tensor.storage().unsafeGetStorageImpl() : nullptr,
          .version = tensor.is_inference() ? 0 : tensor._version()};
}

ModelGuard::ModelGuard(ReplicaContext& context, const Inventory& inventory)
    : context_(context), inventory_(inventory), identity_(identity_of_parameters(inventory)) {
  places_.reserve(inventory.parameters.tensors.size());
  for (const auto& tensor : inventory.parameters.tensors) {
    marks_.push_back(mark_of(tensor));
    places_.emplace(marks_.back().memory, marks_.size() - 1);
  }
  context.watchers.push_back(this);
}

ModelGuard::~ModelGuard() { context_.watchers.pop_back(); }

void ModelGuard::before_write(const at::Tensor& target, const std::string& /*op*/) {
  const auto found = places_.find(target.storage().unsafeGetStorageImpl());
  if (found != places_.end()) refuse_write(found->second);
}

void ModelGuard::refuse_write(size_t parameter) const {
  throw Refusal(
      "a parameter that is written inside the call",
      "the function writes to the parameter '" + inventory_.parameters.names[parameter] +
          "', but a replica sees only its shard. Change it on module() between calls. To "
          "initialise it from data, run the first batch through module() itself. Instead of an "
          "Embedding's max_norm, call torch::embedding_renorm_ on its weight before the call");
}

void ModelGuard::check() const {
  if (identity_of_parameters(inventory_) != identity_) {
    throw Refusal(
        "a parameter or layer that is made inside the call",
        "the function made a new parameter, which differs between the replicas and would get only "
        "one shard's gradient. Make it in the factory, or before the first call run a sample "
        "through the model with for_each_replica");
  }
  const auto& [names, parameters] = inventory_.parameters;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (mark_of(parameters[i]) != marks_[i] && !may_be_flattened(names[i], parameters[i]))
      refuse_write(i);
  }
}

std::vector<bool> trainable_flags(const Inventory& inventory) {
  std::vector<bool> flags;
  for (const auto& parameter : inventory.parameters.tensors) {
    const auto* meta = torch::autograd::impl::get_autograd_meta(parameter);
    flags.push_back(meta && meta->requires_grad_);
  }
  return flags;
}

void check_flags(const Inventory& inventory, const std::vector<bool>& before, bool both_ways) {
  const auto now = trainable_flags(inventory);
  for (size_t i = 0; i < now.size(); ++i) {
    if (now[i] == before[i] || (now[i] && !both_ways)) continue;
    throw Refusal(
        "a parameter that is frozen inside the call",
        "the function changed whether '" + inventory.parameters.names[i] +
            "' requires a gradient. Freeze and unfreeze parameters on module(), between calls");
  }
}

}  // namespace tutti::dp::internal
