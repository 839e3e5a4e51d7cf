#pragma once

#include <ATen/Functions.h>
#include <torch/optim/optimizer.h>

#include <unordered_set>
#include <utility>
#include <vector>

namespace tutti::base_internal {

// LibTorch's optimizers lose the state of a tied weight as they load it: they move it out of the
// archive once for each place in their groups. While this lives, stand-ins hold the later places.
class ListedOnce {
 public:
  explicit ListedOnce(torch::optim::Optimizer& optimizer) : optimizer_(optimizer) {
    std::unordered_set<const void*> seen;
    for (auto& group : optimizer.param_groups()) {
      for (at::Tensor& place : group.params()) {
        if (seen.insert(place.unsafeGetTensorImpl()).second) continue;
        hidden_.emplace_back(&place, std::exchange(place, at::empty({0})));
      }
    }
  }
  ListedOnce(const ListedOnce&) = delete;
  ~ListedOnce() {
    for (auto& [place, parameter] : hidden_) {
      optimizer_.state().erase(place->unsafeGetTensorImpl());
      *place = std::move(parameter);
    }
  }

 private:
  torch::optim::Optimizer& optimizer_;
  std::vector<std::pair<at::Tensor*, at::Tensor>> hidden_;
};

}  // namespace tutti::base_internal
