#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "tutti/device/policy.h"
#include "tutti/dp/internal/replicas/any_module.h"
#include "tutti/dp/internal/replicas/device_copies.h"
#include "tutti/dp/internal/replicas/layers.h"
#include "tutti/dp/internal/replicas/links.h"
#include "tutti/dp/internal/tensors/buckets.h"
#include "tutti/dp/internal/transports/device_group.h"

// The copies of the model. The user's factory builds each one once, and every call then starts by
// giving them those of the master's tensors that have changed.
namespace tutti::dp::internal {

using ModuleFactory = std::function<std::unique_ptr<AnyModule>(c10::Device)>;

// One module on each device of a placement, kept equal to the first. Not thread-safe.
class ReplicaSet {
 public:
  ReplicaSet(const ModuleFactory& factory, const device::Placement& placement,
             int64_t bucket_bytes = kDefaultBucketBytes);

  size_t size() const { return modules_.size(); }
  const device::Placement& placement() const { return placement_; }
  const DeviceGroup& device_group() const { return device_group_; }
  int64_t bucket_bytes() const { return bucket_bytes_; }
  // As of the last refresh.
  const Inventory& inventory(size_t replica) const { return inventories_[replica]; }
  const std::vector<at::Tensor>& parameters(size_t replica) const {
    return inventories_[replica].parameters.tensors;
  }
  const AnyModule& module(size_t replica) const { return *modules_[replica]; }
  // Where results and gradients end up.
  c10::Device master_device() const;

  // Gives every replica the master's registered tensors and training flags. With `layers`, they
  // also follow the layers that the master has replaced or retuned.
  void refresh(Check check = Check::kAlways, bool layers = true);
  // Only its first part, for a call that leaves the others idle. Returns the master's tensors.
  std::vector<at::Tensor> refresh_master();
  // The caller has had the replicas in its hands.
  void doubt_copies() { copies_.doubt_copies(); }
  // DataParallel::hold_weights, while the result lives.
  std::shared_ptr<const void> hold(const std::optional<std::vector<at::Tensor>>& tensors);

  // For an optimizer that runs on a replica. Its device's copy of each of the master's parameters,
  // or undefined where that is out of date or there is none.
  struct Use {
    at::Tensor parameter;
    size_t replica;
  };
  std::vector<at::Tensor> current_copies(const std::vector<Use>& uses, Check check);
  // Afterwards: these parameters have changed, on the device of the replica named.
  void note_changes(const std::vector<Use>& uses);

  // Sends the gradients of later forward passes to the master. The replicas stay linked, since a
  // backward or double backward reads their weights again.
  void link();
  void unlink() { links_.clear(); }

  // Calls `change(replica)` for each in turn, as if no other existed. Unlink first.
  void for_each(const std::function<void(size_t)>& change);

  // Makes the buffers that `replica` has now the master's, and rereads those.
  void keep_buffers_of(size_t replica);

  // Throws std::logic_error if a member that held a buffer has been assigned another tensor.
  void check_buffer_handles() const;

  // For spare models, which have no tensors of their own between their runs. imitate() gives them
  // the layers and flags of the leader's master, and for each of its tensors `lend(tensor, place)`.
  // Places count the parameters and then the buffers. Returns false if the structures differ.
  bool imitate(ReplicaSet& leader,
               const std::function<at::Tensor(const at::Tensor&, size_t place)>& lend);
  void drop_tensors();
  // for_each() for spares, whose edits must not reach the tensors that they were lent.
  void for_each_spare(const std::function<void(size_t)>& change);

 private:
  // Every replica draws what the master drew, and the caller's stream moves as if for one model.
  void with_same_draws(const std::function<void(size_t)>& step) const;
  void read(size_t replica);
  // Returns whether all have the master's structure.
  bool reread_all();
  // Empty if there is none.
  std::string difference_from_master(size_t replica) const;
  void match_layers(size_t replica);
  void check_matches_master(size_t replica) const;
  void check_distinct() const;
  void note_buffer_handles();
  // The first replica on a device holds its weights, and the others there share them.
  size_t host_of(size_t replica) const;
  // Returns the tensors that keep memory of their own, with the others undefined.
  std::vector<at::Tensor> share_weights(size_t replica);
  DeviceCopies::Tensors tensors_by_device() const;
  // Each use's place among the parameters and its device's in the group. Unset for a tensor that
  // the last refresh did not see.
  std::vector<std::optional<std::pair<size_t, size_t>>> locate(const std::vector<Use>& uses) const;

  device::Placement placement_;
  int64_t bucket_bytes_;
  DeviceGroup device_group_;
  DeviceCopies copies_;
  std::vector<std::unique_ptr<AnyModule>> modules_;
  std::vector<Inventory> inventories_;
  // By replica, against the master.
  std::vector<LayerPairs> layers_;
  // The same against the master that they imitate.
  std::vector<LayerPairs> leader_layers_;
  // The last replica's buffers that a member of its module points at.
  std::vector<std::string> buffers_with_handles_;
  // Parameters whose memory something else views, such as a plain member. They keep it.
  std::unordered_set<const void*> viewed_;
  Links links_;
};

// Frees the memory of the tensors that are its only users.
void drop_tensors_of(const Inventory& inventory);

// Wraps a user's factory, which may take the device, and collects its modules in `nets`.
template <class Net, class Factory>
ModuleFactory collecting(Factory& factory, std::vector<Net>& nets) {
  return [&](c10::Device device) {
    if constexpr (std::is_invocable_v<Factory&, c10::Device>) {
      nets.push_back(factory(device));
    } else {
      nets.push_back(factory());
    }
    return ModuleTraits<Net>::adapt(nets.back());
  };
}

template <class Factory>
using NetOf = std::decay_t<typename std::conditional_t<std::is_invocable_v<Factory&, c10::Device>,
                                                       std::invoke_result<Factory&, c10::Device>,
                                                       std::invoke_result<Factory&>>::type>;

}  // namespace tutti::dp::internal
