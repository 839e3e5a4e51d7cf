#include "tutti/dp/internal/replicas/replica_set.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/flat_hash_map.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "tutti/dp/internal/replicas/random_state.h"
#include "tutti/dp/internal/tensors/fan_out.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/base/require.h"

namespace tutti::dp::internal {
namespace {

device::Placement checked(const device::Placement& placement) {
  base_internal::require(!placement.devices.empty(), "the placement has no device");
  base_internal::require(placement.moves || placement.devices.size() == 1,
                         "a placement that moves nothing can have only one replica");
  for (const auto device : placement.devices) {
    base_internal::require(device.is_cpu() != device.has_index(), "the placement names ", device,
                           ", but the CPU takes no index and an accelerator needs one; ",
                           "device::select sees to that");
  }
  return placement;
}

void drop_repeats(NamedTensors& list, ska::flat_hash_set<const void*>& seen) {
  NamedTensors unique;
  for (size_t i = 0; i < list.tensors.size(); ++i) {
    if (!seen.insert(list.tensors[i].unsafeGetTensorImpl()).second) continue;
    unique.names.push_back(std::move(list.names[i]));
    unique.tensors.push_back(std::move(list.tensors[i]));
  }
  list = std::move(unique);
}

std::vector<at::Tensor> all_tensors(const Inventory& inventory) {
  auto tensors = inventory.parameters.tensors;
  tensors.insert(tensors.end(), inventory.buffers.tensors.begin(), inventory.buffers.tensors.end());
  return tensors;
}

bool is_same_memory(const at::Tensor& a, const at::Tensor& b) {
  return is_dense(a) && is_dense(b) && a.is_alias_of(b) &&
         a.storage_offset() == b.storage_offset() && a.scalar_type() == b.scalar_type() &&
         a.sizes() == b.sizes() && a.strides() == b.strides();
}

// Empty if there is none.
std::string difference_in_structure(const Inventory& master, const Inventory& other) {
  for (const auto list : {&Inventory::parameters, &Inventory::buffers}) {
    const auto& ours = (master.*list).names;
    const auto& theirs = (other.*list).names;
    const auto [a, b] = std::ranges::mismatch(ours, theirs);
    if (a == ours.end() && b == theirs.end()) continue;
    return "the master has " + (a == ours.end() ? "nothing" : "'" + *a + "'") + " where it has " +
           (b == theirs.end() ? "nothing" : "'" + *b + "'");
  }
  if (master.training.size() != other.training.size()) return "they have different submodules";
  for (size_t i = 0; i < master.modules.size(); ++i) {
    const auto& a = *master.modules[i];
    const auto& b = *other.modules[i];
    if (typeid(a) != typeid(b))
      return "the master has a " + a.name() + " where it has a " + b.name();
  }
  return {};
}

void drop_memory(const at::Tensor& tensor) {
  if (is_dense(tensor)) tensor.set_data(at::empty({0}, tensor.options()));
}

// Neither the caller's modes nor autograd may touch our copies.
struct CopyMode {
  explicit CopyMode(const std::vector<at::Tensor>& tensors)
      : inference(std::ranges::any_of(tensors, &at::Tensor::is_inference)) {}
  c10::InferenceMode inference;
  at::NoGradGuard no_grad;
  base_internal::NoAutocast no_autocast;
};

}  // namespace

ReplicaSet::ReplicaSet(const ModuleFactory& factory, const device::Placement& placement,
                       int64_t bucket_bytes)
    : placement_(checked(placement)),
      bucket_bytes_(bucket_bytes),
      device_group_(placement.devices),
      copies_(device_group_.devices(), bucket_bytes),
      inventories_(placement.devices.size()),
      layers_(placement.devices.size()) {
  with_same_draws([&](size_t replica) {
    modules_.push_back(factory(placement.devices[replica]));
    read(replica);
    check_distinct();
    if (placement.moves) modules_[replica]->move_to(placement.devices[replica]);
    for (const auto& parameter : parameters(replica)) {
      if (is_dense(parameter) && parameter.storage().use_count() > 1)
        viewed_.insert(parameter.unsafeGetTensorImpl());
    }
    // Now, so that a device with many replicas never holds their weights all at once.
    if (host_of(replica) != replica && difference_from_master(replica).empty())
      share_weights(replica);
  });
  refresh();
  note_buffer_handles();
}

void ReplicaSet::with_same_draws(const std::function<void(size_t)>& step) const {
  const RandomState before(device_group_.devices());
  std::optional<RandomState> after;
  for (size_t replica = 0; replica < placement_.devices.size(); ++replica) {
    if (after) before.restore();
    const c10::DeviceGuard guard(placement_.devices[replica]);
    step(replica);
    if (!after) after.emplace(device_group_.devices());
  }
  after->restore();
}

void ReplicaSet::for_each(const std::function<void(size_t)>& change) {
  // The change may be the very one that makes the replicas alike again.
  const bool alike = reread_all();
  if (alike) refresh(Check::kIfWorthIt, /*layers=*/false);
  doubt_copies();
  // An in-place edit must reach the master's weights once, so the others get a scratch copy.
  for (size_t i = 0; i < parameters(0).size() && alike; ++i) {
    at::Tensor scratch;
    for (size_t replica = 1; replica < size(); ++replica) {
      if (placement_.devices[replica] != placement_.devices[0]) continue;
      if (viewed_.contains(parameters(replica)[i].unsafeGetTensorImpl())) continue;
      if (!scratch.defined()) scratch = parameters(0)[i].variable_data().clone();
      parameters(replica)[i].set_data(scratch);
    }
  }
  with_same_draws(change);
  if (!reread_all()) return;
  for (size_t replica = 1; replica < size(); ++replica) match_layers(replica);
  note_buffer_handles();
}

c10::Device ReplicaSet::master_device() const {
  return placement_.moves || parameters(0).empty() ? placement_.devices[0]
                                                   : parameters(0)[0].device();
}

void ReplicaSet::read(size_t replica) {
  auto& inventory = inventories_[replica] = modules_[replica]->inventory();
  ska::flat_hash_set<const void*> seen;
  seen.reserve(inventory.parameters.tensors.size() + inventory.buffers.tensors.size());
  drop_repeats(inventory.parameters, seen);
  drop_repeats(inventory.buffers, seen);
}

void ReplicaSet::match_layers(size_t replica) {
  if (layers_[replica].follow_replacements(inventories_[0], inventories_[replica],
                                           placement_.devices[replica])) {
    read(replica);
    check_matches_master(replica);
    layers_[replica] = {inventories_[0], inventories_[replica]};
  }
  copy_tunable_options(inventories_[0], inventories_[replica]);
}

void ReplicaSet::check_distinct() const {
  if (size() == 1) return;
  ska::flat_hash_set<const void*> masters;
  for (const auto& tensor : all_tensors(inventories_[0]))
    masters.insert(tensor.unsafeGetTensorImpl());
  const auto& last = inventories_[size() - 1];
  for (const auto* list : {&last.parameters, &last.buffers}) {
    for (size_t i = 0; i < list->names.size(); ++i) {
      if (masters.count(list->tensors[i].unsafeGetTensorImpl()) == 0) continue;
      throw std::invalid_argument(
          "the factory gave two replicas the same tensor '" + list->names[i] +
          "'. It must build a new module each time, and clone() tensors that it captures");
    }
  }
}

std::string ReplicaSet::difference_from_master(size_t replica) const {
  return difference_in_structure(inventories_[0], inventories_[replica]);
}

void ReplicaSet::check_matches_master(size_t replica) const {
  const std::string difference = difference_from_master(replica);
  if (difference.empty()) return;
  throw std::logic_error(c10::str("replica ", replica, " does not match the master: ", difference,
                                  ". The factory must build the same structure each time; change ",
                                  "it later with for_each_replica"));
}

bool ReplicaSet::reread_all() {
  bool alike = true;
  for (size_t replica = 0; replica < size(); ++replica) {
    read(replica);
    alike = alike && difference_from_master(replica).empty();
  }
  return alike;
}

// The module's registry and our inventory hold one reference each.
void ReplicaSet::note_buffer_handles() {
  const auto& [names, buffers] = inventories_.back().buffers;
  buffers_with_handles_.clear();
  for (size_t i = 0; i < names.size() && !inventories_.back().modules.empty(); ++i) {
    if (buffers[i].use_count() > 2) buffers_with_handles_.push_back(names[i]);
  }
}

// Assigning to a member handle leaves the registered buffer behind, unseen by us and by
// checkpoints. All that shows is one reference fewer.
void ReplicaSet::check_buffer_handles() const {
  const auto& [names, buffers] = inventories_.back().buffers;
  for (size_t i = 0; i < names.size(); ++i) {
    if (buffers[i].use_count() > 2 || std::ranges::count(buffers_with_handles_, names[i]) == 0)
      continue;
    throw std::logic_error(
        "the member that held the buffer '" + names[i] +
        "' was reassigned, which makes it a plain member that each replica keeps for itself and no "
        "checkpoint saves. Update it with copy_() or set_data()");
  }
}

bool ReplicaSet::imitate(ReplicaSet& leader,
                         const std::function<at::Tensor(const at::Tensor&, size_t)>& lend) {
  leader.read(0);
  const Inventory& model = leader.inventories_[0];
  const auto sources = all_tensors(model);
  const CopyMode mode(sources);
  leader_layers_.resize(size());
  for (size_t replica = 0; replica < size(); ++replica) {
    read(replica);
    const Inventory& own = inventories_[replica];
    if (!difference_in_structure(model, own).empty()) return false;
    if (leader_layers_[replica].follow_replacements(model, own, placement_.devices[replica])) {
      read(replica);
      leader_layers_[replica] = {model, own};
    }
    copy_tunable_options(model, own);
    if (own.training != model.training) modules_[replica]->set_training(model.training);
    inventories_[replica].training = model.training;

    const auto targets = all_tensors(own);
    for (size_t place = 0; place < targets.size(); ++place) {
      const bool is_shared = replica > 0 && place < own.parameters.tensors.size();
      const at::Tensor lent = is_shared ? parameters(0)[place] : lend(sources[place], place);
      const at::Tensor& target = targets[place];
      if (target.requires_grad()) target.set_requires_grad(false);
      if (viewed_.contains(target.unsafeGetTensorImpl())) {
        overwrite({target}, {lent});
      } else {
        target.set_data(lent.variable_data());
      }
      if (lent.requires_grad()) target.set_requires_grad(true);
    }
  }
  return true;
}

void ReplicaSet::drop_tensors() {
  for (const Inventory& inventory : inventories_) {
    const auto tensors = all_tensors(inventory);
    const CopyMode mode(tensors);
    for (const auto& tensor : tensors) {
      if (!viewed_.contains(tensor.unsafeGetTensorImpl())) drop_memory(tensor);
    }
  }
}

void ReplicaSet::for_each_spare(const std::function<void(size_t)>& change) {
  with_same_draws([&](size_t replica) {
    for (const auto& tensor : all_tensors(inventories_[replica])) {
      if (!viewed_.contains(tensor.unsafeGetTensorImpl()))
        tensor.set_data(tensor.variable_data().clone());
    }
    change(replica);
    read(replica);
    drop_tensors_of(inventories_[replica]);
  });
  note_buffer_handles();
}

void drop_tensors_of(const Inventory& inventory) {
  for (const auto& tensor : all_tensors(inventory)) {
    if (is_dense(tensor) && tensor.storage().use_count() == 1) drop_memory(tensor);
  }
}

size_t ReplicaSet::host_of(size_t replica) const {
  const auto& devices = placement_.devices;
  return std::ranges::find(devices, devices[replica]) - devices.begin();
}

std::vector<at::Tensor> ReplicaSet::share_weights(size_t replica) {
  auto rest = all_tensors(inventories_[replica]);
  const auto& sources = parameters(host_of(replica));
  const CopyMode mode(sources);
  for (size_t i = 0; i < std::min(sources.size(), parameters(replica).size()); ++i) {
    if (viewed_.contains(rest[i].unsafeGetTensorImpl())) continue;
    rest[i].set_requires_grad(false);
    if (!is_same_memory(rest[i], sources[i])) rest[i].set_data(sources[i].variable_data());
    rest[i].reset();
  }
  // Spare models share large buffers.
  const auto hosts = all_tensors(inventories_[host_of(replica)]);
  for (size_t i = sources.size(); i < std::min(rest.size(), hosts.size()); ++i) {
    if (is_same_memory(rest[i], hosts[i])) rest[i].reset();
  }
  return rest;
}

DeviceCopies::Tensors ReplicaSet::tensors_by_device() const {
  DeviceCopies::Tensors tensors{.by_device = {}, .parameters = parameters(0).size()};
  for (size_t replica = 0; replica < size(); ++replica) {
    if (host_of(replica) == replica)
      tensors.by_device.push_back(all_tensors(inventories_[replica]));
  }
  return tensors;
}

std::vector<at::Tensor> ReplicaSet::refresh_master() {
  read(0);
  auto tensors = all_tensors(inventories_[0]);
  // Loading a checkpoint puts tensors on the device that they were saved from.
  const auto strays = [&](const at::Tensor& tensor) {
    return tensor.device() != placement_.devices[0];
  };
  if (placement_.moves && std::ranges::any_of(tensors, strays)) {
    const CopyMode mode(tensors);
    modules_[0]->move_to(placement_.devices[0]);
  }
  return tensors;
}

void ReplicaSet::refresh(Check check, bool layers) {
  const auto tensors = refresh_master();
  if (size() == 1) return;
  const CopyMode mode(tensors);

  for (size_t replica = 1; replica < size(); ++replica) {
    read(replica);
    check_matches_master(replica);
    if (layers) match_layers(replica);
  }
  check_buffer_handles();
  const size_t count = parameters(0).size();
  for (size_t replica = 1; replica < size(); ++replica) {
    const auto device = placement_.devices[replica];
    if (std::ranges::any_of(all_tensors(inventories_[replica]),
                            [&](const auto& tensor) { return tensor.device() != device; })) {
      modules_[replica]->move_to(device);
    }
    for (const auto& parameter : parameters(replica)) parameter.set_requires_grad(false);
  }
  if (device_group_.devices().size() > 1) copies_.update(tensors_by_device(), check);
  for (size_t replica = 1; replica < size(); ++replica) {
    if (const size_t host = host_of(replica); host != replica) {
      overwrite(share_weights(replica), all_tensors(inventories_[host]));
    }
    for (size_t i = 0; i < count; ++i)
      parameters(replica)[i].set_requires_grad(tensors[i].requires_grad());
    if (inventories_[replica].training != inventories_[0].training) {
      modules_[replica]->set_training(inventories_[0].training);
      inventories_[replica].training = inventories_[0].training;
    }
  }
}

std::shared_ptr<const void> ReplicaSet::hold(
    const std::optional<std::vector<at::Tensor>>& tensors) {
  if (!tensors) return copies_.holds().add(tensors);
  ska::flat_hash_set<const void*> known;
  for (const auto& tensor : all_tensors(modules_[0]->inventory()))
    known.insert(tensor.unsafeGetTensorImpl());
  for (size_t i = 0; i < tensors->size(); ++i) {
    base_internal::require(known.count((*tensors)[i].unsafeGetTensorImpl()) > 0,
                           "hold_weights()'s tensors[", i,
                           "] is no parameter or buffer of the master");
  }
  return copies_.holds().add(tensors);
}

std::vector<std::optional<std::pair<size_t, size_t>>> ReplicaSet::locate(
    const std::vector<Use>& uses) const {
  ska::flat_hash_map<const void*, size_t> places;
  for (const auto& parameter : parameters(0))
    places.emplace(parameter.unsafeGetTensorImpl(), places.size());
  std::vector<std::optional<std::pair<size_t, size_t>>> found(uses.size());
  for (size_t i = 0; i < uses.size(); ++i) {
    const auto place = places.find(uses[i].parameter.unsafeGetTensorImpl());
    if (place != places.end())
      found[i].emplace(place->second, device_group_.index_of(placement_.devices[uses[i].replica]));
  }
  return found;
}

std::vector<at::Tensor> ReplicaSet::current_copies(const std::vector<Use>& uses, Check check) {
  std::vector<at::Tensor> copies(uses.size());
  if (device_group_.devices().size() == 1) return copies;
  const auto tensors = tensors_by_device();
  const CopyMode mode(tensors.by_device[0]);
  copies_.review(tensors, check);
  const auto found = locate(uses);
  for (size_t i = 0; i < uses.size(); ++i) {
    if (!found[i]) continue;
    const auto [place, device] = *found[i];
    if (device > 0 && copies_.is_current(place, device))
      copies[i] = tensors.by_device[device][place].variable_data();
  }
  return copies;
}

void ReplicaSet::note_changes(const std::vector<Use>& uses) {
  if (device_group_.devices().size() == 1) return;
  const auto tensors = tensors_by_device();
  const CopyMode mode(tensors.by_device[0]);
  std::vector<std::pair<size_t, size_t>> changes;
  for (const auto& found : locate(uses)) {
    if (found) changes.push_back(*found);
  }
  copies_.note_changes(tensors, changes);
}

void ReplicaSet::link() {
  // The old node keeps the master's accumulators alive, and with them the streams of an old call.
  unlink();
  auto trainable = parameters(0);
  std::erase_if(trainable, [](const at::Tensor& each) { return !each.requires_grad(); });
  if (trainable.empty() || size() == 1) return;
  // The lowest number keeps it out of any checkpoint that is running when it is made.
  const auto node = node_for_copies(trainable, /*sequence_nr=*/0, bucket_bytes_);
  // The master's inputs stay empty. They put the node on its thread and stream, where it follows
  // the master's own backward, so the order of additions is fixed.
  for (const auto& parameter : trainable) node->add_input_metadata(parameter);
  for (size_t replica = 1; replica < size(); ++replica) {
    for (size_t i = 0; i < parameters(0).size(); ++i) {
      if (parameters(0)[i].requires_grad()) links_.add(parameters(replica)[i], node);
    }
  }
}

void ReplicaSet::keep_buffers_of(size_t replica) {
  read(0);
  if (replica == 0) return;
  read(replica);
  check_matches_master(replica);
  const auto& targets = inventories_[0].buffers.tensors;
  const CopyMode mode(targets);
  overwrite(targets,
            move_all(inventories_[replica].buffers.tensors, master_device(), bucket_bytes_));
}

}  // namespace tutti::dp::internal
