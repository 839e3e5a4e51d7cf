#include "tutti/dp/internal/optimizer/optimizer_state.h"

#include <ATen/Functions.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <torch/optim/lbfgs.h>

#include <algorithm>
#include <cstddef>
#include <utility>

#include "tutti/dp/internal/optimizer/options.h"
#include "tutti/internal/base/listed_once.h"

namespace tutti::dp::internal {
namespace {

using torch::optim::Optimizer;

// The name of a state that cannot be taken apart, and the start of that of an empty group's
// options.
constexpr const char* kWholeState = "#all";
constexpr const char* kEmptyGroup = "#group";

// Adds a slot for each tensor of the optimizer's groups.
void list_slots(Optimizer& optimizer, const ParameterNames& names, int& unnamed,
                std::vector<Slot>& slots) {
  TensorSet seen;
  const auto& groups = optimizer.param_groups();
  for (size_t group = 0; group < groups.size(); ++group) {
    for (const auto& tensor : groups[group].params()) {
      if (!seen.insert(key_of(tensor)).second) continue;
      const auto name = names.find(key_of(tensor));
      slots.push_back({.name = name != names.end() ? name->second : "#" + std::to_string(unnamed++),
                       .tensor = tensor,
                       .optimizer = &optimizer,
                       .group = group});
    }
  }
}

Fields whole_archive(const Optimizer& optimizer) {
  return written_by([&](auto& archive) { optimizer.save(archive); });
}

// What a whole state depends on.
std::string order_of(const std::vector<Slot>& slots) {
  std::string text;
  for (const Slot& slot : slots) {
    text += (text.empty() ? "" : "\n") + slot.name + " " + shape_of(slot.tensor) + " in group " +
            std::to_string(slot.group);
  }
  return text;
}

void check_order(const std::string& saved, const std::string& own) {
  if (saved == own) return;
  const size_t place = std::ranges::mismatch(saved, own).in1 - saved.begin();
  const auto line = [&](const std::string& text) {
    const size_t start = place == 0 ? 0 : text.rfind('\n', place - 1) + 1;
    return text.substr(start, text.find('\n', start) - start);
  };
  refuse_state(c10::str("this kind needs its parameters in the order in which they were saved, ",
                        "but from '", line(saved), "' on they differ: it has '", line(own), "'"));
}

bool is_linked(const GroupLink& link, const Slot& slot) {
  return slot.group == link.index && std::ranges::count(link.optimizers, slot.optimizer) > 0;
}

void replace_options(torch::optim::OptimizerParamGroup& group, const OptimizerOptions& options) {
  if (is_serializable(options)) return copy_options(options, group.options());
  group.set_options(options.clone());
}

}  // namespace

OptimizerState::OptimizerState(Optimizer& plain, const ParameterNames& names)
    : outer_(plain.param_groups()), links_(std::make_shared<std::vector<GroupLink>>()) {
  int unnamed = 0;
  list_slots(plain, names, unnamed, slots_);
  // LBFGS keeps the state of all parameters, joined, with the first. An optimizer that wraps
  // another saves that one's parameters, and may have none itself.
  if (dynamic_cast<torch::optim::LBFGS*>(&plain) || !has_stock_layout(whole_archive(plain)) ||
      slots_.empty() || save_slot(slots_[0]).opaque) {
    whole_ = &plain;
    return;
  }
  for (size_t group = 0; group < outer_.size(); ++group) {
    links_->push_back({.index = group, .optimizers = {&plain}, .seen = outer_[group]});
    // A scheduler may have set its rate, for parameters that join it later.
    if (outer_[group].params().empty())
      slots_.push_back({kEmptyGroup + std::to_string(group), at::empty({0}), &plain, group});
  }
  for (const Slot& slot : slots_) all_[slot.name] = slot.tensor;
}

OptimizerState::OptimizerState(const std::vector<Share>& shares, const ParametersByName& covered,
                               ParamGroups& outer, std::vector<GroupLink>& links,
                               const ParameterNames& names, std::shared_ptr<void> held)
    : held_(std::move(held)), outer_(outer), links_(std::shared_ptr<void>(), &links) {
  ParameterNames known = names;
  for (const auto& [name, tensor] : covered)
    all_[known.try_emplace(key_of(tensor), name).first->second] = tensor;
  int unnamed = 0;
  for (const auto& share : shares) {
    if (!share.optimizer) continue;
    const size_t first = slots_.size();
    list_slots(*share.optimizer, known, unnamed, slots_);
    auto unlisted = keys_of(share.parameters);
    for (size_t i = first; i < slots_.size(); ++i) {
      if (unlisted.erase(key_of(slots_[i].tensor)) > 0) slots_[i].device = share.device;
    }
    for (const auto& tensor : share.parameters) {
      if (unlisted.contains(key_of(tensor))) slots_.push_back({known[key_of(tensor)], tensor});
    }
  }
  for (const Slot& slot : slots_) all_[slot.name] = slot.tensor;
}

SavedState OptimizerState::save() const {
  if (whole_) {
    return {
        {kWholeState,
         {.shape = order_of(slots_), .group = 0, .state = whole_archive(*whole_), .opaque = true}}};
  }
  // A scheduler may have set a rate since the last step.
  push_options(outer_, *links_);
  SavedState saved;
  for (const Slot& slot : slots_) saved[slot.name] = save_slot(slot);
  return saved;
}

void OptimizerState::adapt(SavedState& saved) const {
  std::erase_if(saved, [&](const auto& item) {
    return !all_.contains(item.first) &&
           (item.second.group == SavedParameter::kLeftOut || item.first.starts_with(kEmptyGroup));
  });
  for (const auto& [name, tensor] : all_) {
    saved.try_emplace(
        name,
        SavedParameter{.shape = shape_of(tensor),
                       .group = name.starts_with(kEmptyGroup) ? 0 : SavedParameter::kLeftOut});
  }
}

void OptimizerState::check_names(const SavedState& saved) const {
  if (saved.contains(kWholeState) != (whole_ != nullptr)) {
    refuse_state(
        "LBFGS, or an optimizer with an archive of its own design, cannot change between being "
        "plain and being sharded");
  }
  if (whole_) return check_order(saved.at(kWholeState).shape, order_of(slots_));
  const auto sizes = [](const std::string& shape) { return shape.substr(shape.find('[') + 1); };
  for (const auto& [name, tensor] : all_) {
    const auto found = saved.find(name);
    if (found == saved.end()) refuse_state("it lacks the parameter '" + name + "'");
    if (sizes(found->second.shape) == sizes(shape_of(tensor))) continue;
    refuse_state(c10::str("'", name, "' was saved as ", found->second.shape, ", but is ",
                          shape_of(tensor), " here"));
  }
  for (const auto& [name, parameter] : saved) {
    if (!all_.contains(name)) refuse_state("it has the unknown parameter '" + name + "'");
  }
  for (const auto& slot : slots_) {
    if ((saved.at(slot.name).group != SavedParameter::kLeftOut) == (slot.optimizer != nullptr))
      continue;
    refuse_state(c10::str("'", slot.name, "' is left out by ",
                          slot.optimizer ? "the optimizer that saved it, but not by this one"
                                         : "this optimizer, but not by the one that saved it"));
  }
}

OptimizerState::SavedOptions OptimizerState::read_options(const SavedState& saved,
                                                          const Fill& fill) const {
  check_groups(outer_, *links_);
  SavedOptions options;
  for (const Slot& slot : slots_)
    options.slots.push_back(slot.optimizer ? try_slot(slot, saved.at(slot.name), fill) : nullptr);
  for (const GroupLink& link : *links_) {
    auto& group = options.groups.emplace_back();
    std::string first;
    for (size_t i = 0; i < slots_.size(); ++i) {
      if (!is_linked(link, slots_[i])) continue;
      if (!group) {
        group = options.slots[i]->clone();
        first = slots_[i].name;
      }
      if (same_options(*group, *options.slots[i])) continue;
      refuse_state(c10::str("'", first, "' and '", slots_[i].name,
                            "' were saved with different options, but are in one group here"));
    }
    // Only other ranks have this group's parameters, but this rank should report the same rate.
    for (const auto& [name, tensor] : all_) {
      if (group || link.optimizers.empty()) break;
      if (std::cmp_equal(saved.at(name).group, link.index))
        group = try_slot({name, tensor, link.optimizers[0], link.index}, saved.at(name), fill);
    }
  }
  return options;
}

void OptimizerState::check(const SavedState& saved, const Fill& fill) const {
  check_names(saved);
  if (!whole_) read_options(saved, fill);
}

void OptimizerState::load_whole(const SavedState& saved, const Fill& fill) const {
  whole_->state().clear();
  const at::Tensor first = slots_.empty() ? at::empty({0}) : slots_[0].tensor;
  auto archive = archive_of(filled_for(first, saved.at(kWholeState).state, fill));
  const base_internal::ListedOnce once(*whole_);
  whole_->load(archive);
}

void OptimizerState::load(const SavedState& saved, const Fill& fill) const {
  // Later steps could not update state that was made in inference mode.
  const c10::InferenceMode normal(false);
  const c10::AutoGradMode no_grad(false);
  check_names(saved);
  if (whole_) return load_whole(saved, fill);
  const SavedOptions options = read_options(saved, fill);
  for (size_t i = 0; i < slots_.size(); ++i) {
    const Slot& slot = slots_[i];
    if (!slot.optimizer) continue;
    load_slot(slot, saved.at(slot.name), fill);
    replace_options(slot.optimizer->param_groups()[slot.group], *options.slots[i]);
  }
  for (size_t i = 0; i < links_->size(); ++i) {
    GroupLink& link = (*links_)[i];
    if (!options.groups[i]) continue;
    for (auto* optimizer : link.optimizers) {
      auto& group = optimizer->param_groups()[link.index];
      if (group.params().empty()) replace_options(group, *options.groups[i]);
    }
    copy_options(*options.groups[i], outer_[i].options());
    link.seen.set_options(outer_[i].options().clone());
  }
}

}  // namespace tutti::dp::internal
