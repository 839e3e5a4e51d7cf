#pragma once

#include <functional>
#include <ostream>
#include <string>
#include <type_traits>

#include "tutti/dp/data_parallel.h"
#include "tutti/dp/internal/verify/outcome.h"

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
Report verify(Engine& engine, const Subject& subject);
}  // namespace internal

// Runs `fn(net, arguments...)` on the whole batch on the master, then split among the replicas, and
// compares the results, the buffers, and the gradients of the parameters and the arguments. If `fn`
// returns a dp::Loss, it does so under both apply() and backward():
//
//   if (auto report = dp::verify(parallel, loss_fn, x, y); !report) std::cerr << report << '\n';
//
// Use a batch with a row or more for each replica, of unequal lengths, in the mode that you will
// run. The model, its gradients and the random state are left as they were. It throws only what the
// model throws on one device.
//
// With a process group it also compares the weights of the ranks that call it within a few seconds
// of each other. One rank may call it alone.
template <class Net, class Fn, class... Args>
  requires std::is_invocable_v<Fn&, Net&, internal::Unmarked<Args>&...>
Report verify(DataParallel<Net>& parallel, Fn&& fn, const Args&... arguments) {
  auto& nets = internal::Access::nets(parallel);
  const auto flatten = [](const auto& result) {
    internal::Flattened flat;
    internal::walk(flat, "result", result);
    return flat;
  };
  internal::Scatterer inputs;
  internal::walk_arguments(inputs, arguments...);
  internal::Subject subject{.arguments = inputs.arguments(), .apply = {}, .backward = {}};
  subject.apply = [&](const auto& step) {
    return flatten(internal::typed_apply(nets, step, fn, arguments...));
  };
  using Result = std::decay_t<std::invoke_result_t<Fn&, Net&, internal::Unmarked<Args>&...>>;
  if constexpr (internal::HasLoss<Result>) {
    subject.backward = [&](const auto& step) {
      return flatten(internal::typed_backward(nets, step, fn, arguments...));
    };
  }
  return internal::verify(*internal::Access::engine(parallel), subject);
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
