#include "tutti/dp/internal/optimizer/slots.h"

#include <ATen/Functions.h>
#include <c10/util/ScopeExit.h>

#include <type_traits>
#include <utility>
#include <vector>

#include "tutti/dp/internal/optimizer/group_links.h"
#include "tutti/dp/internal/optimizer/share.h"
#include "tutti/dp/internal/tensors/buckets.h"
#include "tutti/internal/base/errors.h"

namespace tutti::dp::internal {
namespace {

// While it lives, the slot's optimizer has only that tensor, a copy of its options, and no state.
class OnlySlot {
 public:
  explicit OnlySlot(const Slot& slot) : optimizer_(*slot.optimizer) {
    groups_.emplace_back(std::vector{slot.tensor},
                         optimizer_.param_groups()[slot.group].options().clone());
    exchange();
  }
  OnlySlot(const OnlySlot&) = delete;
  OnlySlot& operator=(const OnlySlot&) = delete;
  ~OnlySlot() { exchange(); }

  // The state that the optimizer had, and will have again.
  auto& hidden_state() { return state_; }

 private:
  void exchange() {
    std::swap(optimizer_.param_groups(), groups_);
    std::swap(optimizer_.state(), state_);
  }

  torch::optim::Optimizer& optimizer_;
  ParamGroups groups_;
  std::remove_cvref_t<decltype(optimizer_.state())> state_;
};

struct Loaded {
  std::unique_ptr<torch::optim::OptimizerOptions> options;
  std::unique_ptr<torch::optim::OptimizerParamState> state;
};

Loaded read_slot(const Slot& slot, SavedParameter saved, const Fill& fill) {
  const bool has_state = !saved.state.empty();
  const TemporaryMove move({slot.tensor}, has_state ? slot.device : std::nullopt,
                           kDefaultBucketBytes);
  saved.state = filled_for(slot.tensor, saved.state, fill);
  saved.options = filled_for(slot.tensor, saved.options, fill);
  const OnlySlot only(slot);
  const auto options = [&]() -> auto& { return slot.optimizer->param_groups().at(0).options(); };
  if (!saved.opaque && saved.options.empty())
    saved.options = written_by([&](auto& archive) { options().serialize(archive); });
  auto archive = archive_of(archive_of_sole(saved));
  try {
    slot.optimizer->load(archive);
  } catch (const std::exception& error) {
    refuse_state(c10::str("it cannot read that of '", slot.name,
                          "'. Did another kind of optimizer save it? (",
                          base_internal::message_of(error), ")"));
  }
  return {options().clone(), std::move(slot.optimizer->state()[key_of(slot.tensor)])};
}

}  // namespace

SavedParameter save_slot(const Slot& slot) {
  SavedParameter saved{.shape = shape_of(slot.tensor)};
  if (!slot.optimizer) return saved;
  saved.group = static_cast<int64_t>(slot.group);
  OnlySlot only(slot);
  const auto found = only.hidden_state().find(key_of(slot.tensor));
  // The state is lent, since not every type of state can be cloned.
  const auto swap_state = [&] {
    if (found != only.hidden_state().end() && (found->second || !slot.optimizer->state().empty()))
      std::swap(found->second, slot.optimizer->state()[found->first]);
  };
  swap_state();
  const auto give_back = c10::make_scope_exit(swap_state);
  read_sole_parameter(written_by([&](auto& archive) { slot.optimizer->save(archive); }), saved);
  return saved;
}

Fields filled_for(const at::Tensor& parameter, const Fields& saved, const Fill& fill) {
  return map_tensors(saved, [&](const at::Tensor& tensor) {
    if (tensor.layout() != at::kStrided) return tensor.to(parameter.device(), tensor.dtype());
    at::Tensor own = tensor.sizes() == parameter.sizes() && is_compact(parameter)
                         ? at::empty_like(parameter, tensor.dtype())
                         : at::empty(tensor.sizes(), tensor.options().device(parameter.device()));
    fill(tensor, own);
    return own;
  });
}

std::unique_ptr<torch::optim::OptimizerOptions> try_slot(const Slot& slot, SavedParameter saved,
                                                         const Fill& fill) {
  // The options are enough to tell another kind of optimizer.
  if (!saved.opaque) saved.state.clear();
  return read_slot(slot, std::move(saved), fill).options;
}

void load_slot(const Slot& slot, const SavedParameter& saved, const Fill& fill) {
  slot.optimizer->state().erase(key_of(slot.tensor));
  if (auto state = read_slot(slot, saved, fill).state)
    slot.optimizer->state()[key_of(slot.tensor)] = std::move(state);
}

}  // namespace tutti::dp::internal
