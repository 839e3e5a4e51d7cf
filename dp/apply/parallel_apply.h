#pragma once

#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "tutti/dp/apply/replica_error.h"
#include "tutti/dp/apply/workers.h"

namespace tutti::dp {

// Calls `fn(lists[i]...)` on worker i for every i at once, and returns the results in order, or
// nothing if `fn` does. Each list needs size() and operator[], and one item for each worker.
//
//   auto replicas = dp::replicate(factory, placement);
//   dp::Workers workers(placement);
//   auto outputs = dp::parallel_apply(
//       workers, [](Net& net, torch::Tensor x) { return net->encode(x); }, replicas,
//       dp::scatter(x, placement));
//
// `fn` must be safe to call from several threads. Workers::run says what they inherit. Throws
// ReplicaError if `fn` throws, and std::invalid_argument for a list of another length.
template <class Fn, class... Lists>
auto parallel_apply(Workers& workers, Fn&& fn, Lists&&... lists) {
  for (const size_t size : std::initializer_list<size_t>{lists.size()...}) {
    if (size != workers.size()) {
      throw std::invalid_argument("dp::parallel_apply got a list of " + std::to_string(size) +
                                  " items for " + std::to_string(workers.size()) + " workers");
    }
  }
  using Result = std::decay_t<decltype(std::invoke(fn, lists[0]...))>;
  if constexpr (std::is_void_v<Result>) {
    workers.run([&]([[maybe_unused]] size_t i) { std::invoke(fn, lists[i]...); });
  } else {
    std::vector<std::optional<Result>> slots(workers.size());
    workers.run([&](size_t i) { slots[i].emplace(std::invoke(fn, lists[i]...)); });
    std::vector<Result> results;
    for (auto& slot : slots) results.push_back(std::move(*slot));
    return results;
  }
}

// The same on threads that live for this call only. In a loop, keep a Workers instead.
template <class Fn, class... Lists>
auto parallel_apply(const device::Placement& placement, Fn&& fn, Lists&&... lists) {
  Workers workers(placement);
  return parallel_apply(workers, std::forward<Fn>(fn), std::forward<Lists>(lists)...);
}

}  // namespace tutti::dp
