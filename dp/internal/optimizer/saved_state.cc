#include "tutti/dp/internal/optimizer/saved_state.h"

#include <ATen/Functions.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <type_traits>
#include <unordered_map>
#include <utility>

#include "tutti/dp/internal/optimizer/archive_bytes.h"
#include "tutti/dp/internal/optimizer/options.h"
#include "tutti/dp/internal/tensors/buckets.h"
#include "tutti/internal/base/errors.h"

namespace tutti::dp::internal {
namespace {

using torch::optim::Optimizer;
using torch::optim::OptimizerParamState;

// A tensor of this rank, and where its state is kept.
struct Slot {
  std::string name;
  at::Tensor tensor;
  // Null if the factory left the tensor out.
  Optimizer* optimizer = nullptr;
  size_t group = 0;
  std::optional<c10::Device> device;
};

// What has been read for a slot, and waits until everything else has been read too.
struct Loaded {
  Slot slot;
  std::unique_ptr<OptimizerOptions> options;
  std::unique_ptr<OptimizerParamState> state;
};

std::vector<Slot> list_slots(const std::vector<Share>& shares, const ParametersByName& covered) {
  std::unordered_map<void*, std::string> names;
  for (const auto& [name, tensor] : covered) names[key_of(tensor)] = name;
  std::vector<Slot> slots;
  int outsiders = 0;
  for (const auto& share : shares) {
    if (!share.optimizer) continue;
    auto unlisted = keys_of(share.parameters);
    const auto& groups = share.optimizer->param_groups();
    for (size_t group = 0; group < groups.size(); ++group) {
      for (const auto& tensor : groups[group].params()) {
        unlisted.erase(key_of(tensor));
        const bool named = names.contains(key_of(tensor));
        slots.push_back({.name = named ? names[key_of(tensor)] : c10::str("#", outsiders++),
                         .tensor = tensor,
                         .optimizer = share.optimizer.get(),
                         .group = group,
                         .device = named ? share.device : std::nullopt});
      }
    }
    for (const auto& tensor : share.parameters) {
      if (!unlisted.contains(key_of(tensor))) continue;
      slots.push_back({.name = names[key_of(tensor)], .tensor = tensor, .device = {}});
    }
  }
  return slots;
}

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

  Optimizer& optimizer_;
  ParamGroups groups_;
  std::remove_cvref_t<decltype(std::declval<Optimizer&>().state())> state_;
};

// Not through a stream, whose locale may group digits.
std::string shape_of(const at::Tensor& tensor) {
  std::string sizes;
  for (const int64_t size : tensor.sizes())
    sizes += (sizes.empty() ? "" : ", ") + std::to_string(size);
  return c10::toString(tensor.scalar_type()) + ("[" + sizes + "]");
}

std::string save_slot(const Slot& slot) {
  OnlySlot only(slot);
  const auto found = only.hidden_state().find(key_of(slot.tensor));
  const auto save = [&] {
    return archive_bytes([&](auto& archive) { slot.optimizer->save(archive); });
  };
  if (found == only.hidden_state().end()) return save();
  // The state is lent, since not every type of state can be cloned.
  const auto swap_state = [&] { std::swap(found->second, slot.optimizer->state()[found->first]); };
  swap_state();
  const auto give_back = c10::make_scope_exit(swap_state);
  return save();
}

Loaded load_slot(const Slot& slot, const at::Tensor& bytes) try {
  const TemporaryMove move({slot.tensor}, slot.device, kDefaultBucketBytes);
  auto archive = open_archive({static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes()},
                              slot.tensor.device());
  const OnlySlot only(slot);
  slot.optimizer->load(archive);
  return {.slot = slot,
          .options = slot.optimizer->param_groups().at(0).options().clone(),
          .state = std::move(slot.optimizer->state()[key_of(slot.tensor)])};
} catch (const std::exception& error) {
  refuse_archive(c10::str("the factory's optimizer cannot read the state of '", slot.name,
                          "'. Did another kind of optimizer save it? (",
                          base_internal::message_of(error), ")"));
}

void check_fit(const SavedState& saved, const std::vector<Slot>& slots, ParametersByName tensors) {
  for (const auto& slot : slots) tensors[slot.name] = slot.tensor;
  for (const auto& [name, tensor] : tensors) {
    const auto found = saved.find(name);
    if (found == saved.end()) refuse_archive("it lacks the parameter '" + name + "'");
    if (found->second.shape == shape_of(tensor)) continue;
    refuse_archive(c10::str("'", name, "' was saved as ", found->second.shape, ", but is ",
                            shape_of(tensor), " here"));
  }
  for (const auto& [name, parameter] : saved) {
    if (!tensors.contains(name)) refuse_archive("it has the unknown parameter '" + name + "'");
  }
  for (const auto& slot : slots) {
    if ((saved.at(slot.name).state.numel() > 0) == (slot.optimizer != nullptr)) continue;
    refuse_archive(c10::str("'", slot.name, "' is left out by ",
                            slot.optimizer ? "the factory that saved it, but not by this one"
                                           : "this factory, but not by the one that saved it"));
  }
}

bool is_linked(const GroupLink& link, const Slot& slot) {
  return slot.group == link.index && std::ranges::count(link.optimizers, slot.optimizer) > 0;
}

// The saved options of an outer group, or null if it had no parameter on any rank.
std::unique_ptr<OptimizerOptions> saved_options(const GroupLink& link,
                                                const std::vector<Loaded>& loaded,
                                                const SavedState& saved,
                                                const ParametersByName& covered) {
  const Loaded* first = nullptr;
  for (const auto& item : loaded) {
    if (!is_linked(link, item.slot)) continue;
    if (!first) first = &item;
    if (same_options(*first->options, *item.options)) continue;
    refuse_archive(c10::str("'", first->slot.name, "' and '", item.slot.name,
                            "' were saved with different options, but are in one group here"));
  }
  if (first) return first->options->clone();
  if (link.optimizers.empty()) return nullptr;
  // Only other ranks have this group's parameters, but this rank should report the same rate.
  for (const auto& [name, tensor] : covered) {
    const auto& parameter = saved.at(name);
    if (std::cmp_not_equal(parameter.group, link.index) || parameter.state.numel() == 0) continue;
    const Slot slot{.name = name,
                    .tensor = tensor,
                    .optimizer = link.optimizers[0],
                    .group = link.index,
                    .device = {}};
    return load_slot(slot, parameter.state).options;
  }
  return nullptr;
}

void replace_options(torch::optim::OptimizerParamGroup& group, const OptimizerOptions& options) {
  if (is_serializable(options)) return copy_options(options, group.options());
  group.set_options(options.clone());
}

}  // namespace

SavedState save_shares(const std::vector<Share>& shares, const ParametersByName& covered) {
  SavedState saved;
  for (const auto& slot : list_slots(shares, covered)) {
    const auto bytes = slot.optimizer ? save_slot(slot) : std::string();
    const auto state = at::empty({std::ssize(bytes)}, at::kByte);
    std::ranges::copy(bytes, static_cast<char*>(state.data_ptr()));
    saved[slot.name] = {
        .shape = shape_of(slot.tensor), .group = static_cast<int64_t>(slot.group), .state = state};
  }
  return saved;
}

void load_shares(const SavedState& saved, const std::vector<Share>& shares,
                 const ParametersByName& covered, ParamGroups& outer,
                 std::vector<GroupLink>& links) {
  // Later steps could not update state that was made in inference mode.
  const c10::InferenceMode normal(false);
  check_groups(outer, links);
  const auto slots = list_slots(shares, covered);
  check_fit(saved, slots, covered);
  std::vector<Loaded> loaded;
  for (const auto& slot : slots) {
    if (slot.optimizer) loaded.push_back(load_slot(slot, saved.at(slot.name).state));
  }
  std::vector<std::unique_ptr<OptimizerOptions>> options;
  for (const auto& link : links) options.push_back(saved_options(link, loaded, saved, covered));

  for (auto& [slot, own_options, state] : loaded) {
    slot.optimizer->state().erase(key_of(slot.tensor));
    if (state) slot.optimizer->state()[key_of(slot.tensor)] = std::move(state);
    replace_options(slot.optimizer->param_groups()[slot.group], *own_options);
  }
  for (size_t i = 0; i < links.size(); ++i) {
    if (!options[i]) continue;
    for (auto* optimizer : links[i].optimizers) {
      auto& group = optimizer->param_groups()[links[i].index];
      if (group.params().empty()) replace_options(group, *options[i]);
    }
    copy_options(*options[i], outer[i].options());
    links[i].seen.set_options(outer[i].options().clone());
  }
}

}  // namespace tutti::dp::internal
