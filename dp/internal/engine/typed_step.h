#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "tutti/dp/internal/engine/step.h"

// The templates between DataParallel and step.h. They flatten the user's values to tensors and
// build them again, so that all real work is compiled once.
namespace tutti::dp::internal {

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

// Erases the types of an apply call, runs it, and joins the results.
template <class Net, class Fn, class... Args>
auto typed_apply(Engine& engine, std::vector<Net>& nets, const Plan& plan, Fn& fn,
                 const Args&... arguments) {
  Scatterer inputs;
  walk_arguments(inputs, arguments...);
  const auto call = [&](ShardReader& reader) {
    return call_on_shard(fn, nets[reader.replica()], reader, arguments...);
  };
  using Result = std::invoke_result_t<decltype(call), ShardReader&>;
  if constexpr (std::is_void_v<Result>) {
    apply_step(engine, plan, inputs, [&](auto& reader) { return call(reader), nullptr; });
  } else {
    const Results results = apply_step(engine, plan, inputs, [&](auto& reader) {
      return std::make_shared<const Result>(call(reader));
    });
    return results.gather<Result>();
  }
}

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
