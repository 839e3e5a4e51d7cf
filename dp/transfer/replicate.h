#pragma once

#include <memory>
#include <vector>

#include "tutti/device/policy.h"
#include "tutti/dp/internal/replicas/replica_set.h"

namespace tutti::dp {

// One module on each device of a placement. Replica 0 is the master: give its parameters to the
// optimizer, and save and load it. Replicas on one device share their parameters' memory, and the
// gradients of all go to the master. Use it from one thread at a time.
template <class Net>
class Replicas {
 public:
  template <class Factory>
  Replicas(Factory factory, const device::Placement& placement)
      : set_(std::make_unique<internal::ReplicaSet>(internal::collecting(factory, nets_),
                                                    placement)) {
    set_->link();
  }

  size_t size() const { return nets_.size(); }
  Net& operator[](size_t replica) { return nets_[replica]; }

  // Brings the master's registered tensors and training flags to the others. Call it before a
  // forward pass if the master may have changed. Throws std::logic_error if its structure has.
  void refresh() {
    set_->unlink();
    set_->doubt_copies();
    set_->refresh();
    set_->link();
  }

 private:
  std::vector<Net> nets_;
  std::unique_ptr<internal::ReplicaSet> set_;
};

// Calls `factory()` or `factory(device)` once for each device. It must return a new ModuleHolder or
// std::shared_ptr to a module each time, of the same structure; std::invalid_argument says if not.
// A seed gives the same weights, and leaves the same random state, for any number of replicas.
template <class Factory>
Replicas<internal::NetOf<Factory>> replicate(Factory factory, const device::Placement& placement) {
  return {std::move(factory), placement};
}

}  // namespace tutti::dp
