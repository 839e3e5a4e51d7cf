#pragma once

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
// With `has_loss`, the first of the function's results is a loss to train on.
Report verify(Engine& engine, const Scatterer& inputs, const ShardFunction& function,
              bool has_loss);
}  // namespace internal

// The wrapper's self-check on demand, and on all rows of a batch: runs `fn(net, arguments...)`
// whole and divided, and compares the results, the buffers, and the gradients of the parameters and
// the arguments. If `fn` returns a dp::Loss, it does so under both apply() and backward():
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
  requires internal::ShardCallable<Fn, Net, Args...>
Report verify(DataParallel<Net>& parallel, Fn&& fn, const Args&... arguments) {
  auto& nets = internal::Access::nets(parallel);
  internal::Scatterer inputs;
  internal::walk_arguments(inputs, arguments...);
  using Result = decltype(internal::call_on_shard(
      fn, nets[0], std::declval<internal::ShardReader&>(), arguments...));
  const auto run = [&](internal::ShardReader& reader) {
    return std::pair(Loss(),
                     internal::call_on_shard(fn, nets[reader.model()], reader, arguments...));
  };
  return internal::verify(*internal::Access::engine(parallel), inputs,
                          internal::erase_types<Result>(fn, run), internal::HasLoss<Result>);
}

// The same for the model's forward.
template <class Net, class First, class... Args>
  requires(internal::HasModule<Net> && !internal::ShardCallable<First, Net, Args...>)
Report verify(DataParallel<Net>& parallel, const First& first, const Args&... arguments) {
  const auto forward = [](Net& net, auto&... values) {
    return internal::ModuleTraits<Net>::forward(net, values...);
  };
  return verify(parallel, forward, first, arguments...);
}

}  // namespace tutti::dp
