#pragma once

#include <functional>
#include <ostream>
#include <string>
#include <type_traits>

#include "tutti/dp/data_parallel.h"

namespace tutti::dp {

// What verify() found.
struct Report {
  bool agrees = false;
  // In words: what was compared, or what differs and the likely cause.
  std::string text;

  explicit operator bool() const { return agrees; }
  friend std::ostream& operator<<(std::ostream& out, const Report& report) {
    return out << report.text;
  }
};

namespace internal {
Report verify(Engine& engine, const std::function<Flattened(const Plan&)>& run);
}  // namespace internal

// Runs `fn(net, arguments...)` on the whole batch on the master, then split among the replicas, and
// compares the results and the parameters' gradients:
//
//   if (auto report = dp::verify(parallel, loss_fn, x, y); !report) std::cerr << report << '\n';
//
// Use a batch with a row or more for each replica, of unequal lengths, in the mode that you will
// run. Gradients, buffers and the random state are left as they were, and no other rank takes part.
// It throws only what the model throws on one device.
template <class Net, class Fn, class... Args>
  requires std::is_invocable_v<Fn&, Net&, internal::Unmarked<Args>&...>
Report verify(DataParallel<Net>& parallel, Fn&& fn, const Args&... arguments) {
  return internal::verify(*internal::Access::engine(parallel), [&](const internal::Plan& plan) {
    internal::Flattened result;
    internal::walk(result, "result", internal::Access::run(parallel, plan, fn, arguments...));
    return result;
  });
}

// The same for the model's forward.
template <class Net, class First, class... Args>
  requires(!std::is_invocable_v<First&, Net&, internal::Unmarked<Args>&...>)
Report verify(DataParallel<Net>& parallel, const First& first, const Args&... arguments) {
  const auto forward = [](Net& net, auto&... values) {
    return internal::ModuleTraits<Net>::forward(net, values...);
  };
  return verify(parallel, forward, first, arguments...);
}

}  // namespace tutti::dp
