#pragma once

#include <functional>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>

#include "tutti/dp/internal/engine.h"

namespace tutti::dp::internal {

// A loss function with its types erased.
struct LossFunction {
  // Returns the shard's loss and its extras.
  std::function<std::pair<Loss, std::shared_ptr<const void>>(ShardReader&)> run;
  // Gathers the extras before any gradient is kept, since that may throw. Empty if there are none.
  std::function<void(const Results&)> collect;
};

// The replicas' gradients of one or more batches, until they go to the master.
class Accumulation {
 public:
  explicit Accumulation(std::shared_ptr<Engine> engine);
  Accumulation(Accumulation&&) noexcept;
  ~Accumulation();

  // Adds a batch, or nothing if it throws. Returns this rank's mean loss on it.
  at::Tensor add(const Split& split, Scatterer& inputs, const LossFunction& function);
  // Returns the mean loss over all batches and ranks, and starts afresh.
  at::Tensor finish();
  // Both at once on an empty accumulation, so that reduction overlaps with backward.
  at::Tensor add_and_finish(const Split& split, Scatterer& inputs, const LossFunction& function);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Calls `fn(net, arguments...)` with one shard's arguments.
template <class Fn, class Net, class... Args>
auto call_on_shard(Fn& fn, Net& net, ShardReader& reader, const Args&... arguments) {
  static_assert(
      std::is_invocable_v<Fn&, Net&, Unmarked<Args>&...>,
      "The function must take the model, as Net&, and then the arguments without their markers.");
  auto values = walk_arguments(reader, arguments...);
  return std::apply([&](auto&... value) { return std::invoke(fn, net, value...); }, values);
}

template <class Result>
struct Extras {
  static_assert(
      std::is_same_v<Result, Loss>,
      "The function must return dp::Loss{sum, count}, or a std::tuple that starts with one.");
};
template <class... Rest>
struct Extras<std::tuple<Loss, Rest...>> {
  using Tuple = std::tuple<Rest...>;
};

// Erases the types of a backward call, runs it through `step(inputs, function)`, and restores them.
template <class Net, class Step, class Fn, class... Args>
auto typed_backward(std::vector<Net>& nets, const Step& step, Fn& fn, const Args&... arguments) {
  Scatterer inputs;
  walk_arguments(inputs, arguments...);
  const auto call = [&](ShardReader& reader) {
    return call_on_shard(fn, nets[reader.replica()], reader, arguments...);
  };
  using Result = std::invoke_result_t<decltype(call), ShardReader&>;
  LossFunction function;
  if constexpr (std::is_same_v<Result, Loss>) {
    function.run = [&](ShardReader& reader) { return std::pair(call(reader), nullptr); };
    return step(inputs, function);
  } else {
    using Tuple = typename Extras<Result>::Tuple;
    std::optional<Unmarked<Tuple>> extras;
    function.run = [&](ShardReader& reader) {
      return std::apply(
          [](Loss loss, auto... rest) {
            return std::pair(std::move(loss), std::make_shared<const Tuple>(std::move(rest)...));
          },
          call(reader));
    };
    function.collect = [&](const Results& results) { extras.emplace(results.gather<Tuple>()); };
    auto loss = step(inputs, function);
    return std::tuple_cat(std::tuple(std::move(loss)), std::move(*extras));
  }
}

}  // namespace tutti::dp::internal
