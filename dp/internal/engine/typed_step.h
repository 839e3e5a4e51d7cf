#pragma once

#include <ATen/ops/zeros.h>

#include <functional>
#include <memory>
#include <tuple>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

#include "tutti/dp/internal/engine/step.h"
#include "tutti/dp/transfer/markers.h"

// The templates between DataParallel and step.h. They flatten the user's values to tensors and
// build them again, so that all real work is compiled once.
namespace tutti::dp::internal {

template <class Fn, class Net, class... Args>
concept ShardCallable = (HasModule<Net> && std::is_invocable_v<Fn&, Net&, Unmarked<Args>&...>) ||
                        (!HasModule<Net> && std::is_invocable_v<Fn&, Unmarked<Args>&...>);

// Calls `fn(net, arguments...)` with one shard's arguments, or without a module `fn(arguments...)`.
template <class Fn, class Net, class... Args>
auto call_on_shard(Fn& fn, Net& net, ShardReader& reader, const Args&... arguments) {
  static_assert(ShardCallable<Fn, Net, Args...>,
                "The function must take the model, as Net&, if the wrapper has one, and then the "
                "arguments without their markers.");
  auto values = walk_arguments(reader, arguments...);
  if constexpr (HasModule<Net>) {
    return std::apply([&](auto&... value) { return std::invoke(fn, net, value...); }, values);
  } else {
    return std::apply(fn, values);
  }
}

// Results of a rank without rows, for types that hold nothing but totals. Others have no `make`.
template <class T>
struct Blank {};
template <class T>
concept HasBlank = requires { Blank<T>::make(); };

template <>
struct Blank<Loss> {
  static Loss make() { return {at::zeros({}), 0}; }
};
template <>
struct Blank<Sum<at::Tensor>> {
  static Sum<at::Tensor> make() { return {at::zeros({})}; }
};
template <class Number>
  requires std::is_arithmetic_v<Number>
struct Blank<Sum<Number>> {
  static Sum<Number> make() { return {}; }
};
template <class... Ts>
  requires(HasBlank<Ts> && ...)
struct Blank<std::tuple<Ts...>> {
  static std::tuple<Ts...> make() { return {Blank<Ts>::make()...}; }
};
template <HasBlank First, HasBlank Second>
struct Blank<std::pair<First, Second>> {
  static std::pair<First, Second> make() { return {Blank<First>::make(), Blank<Second>::make()}; }
};

template <class Fn>
std::pair<const char*, const void*> identity_of(const Fn& fn) {
  if constexpr (std::is_function_v<std::remove_pointer_t<Fn>>) {
    return {"", reinterpret_cast<const void*>(+fn)};
  } else {
    return {typeid(Fn).name(), nullptr};
  }
}
template <class Signature>
std::pair<const char*, const void*> identity_of(const std::function<Signature>& fn) {
  const auto* plain = fn.template target<Signature*>();
  return {fn.target_type().name(), plain ? reinterpret_cast<const void*>(*plain) : nullptr};
}

// `run(reader)` returns a Loss and a Result.
template <class Result, class Fn, class Run>
ShardFunction erase_types(const Fn& fn, const Run& run) {
  Value blank;
  if constexpr (HasBlank<Result>) blank = std::make_shared<const Result>(Blank<Result>::make());
  return {.run =
              [run](ShardReader& reader) {
                auto [loss, result] = run(reader);
                return std::pair(std::move(loss),
                                 Value(std::make_shared<const Result>(std::move(result))));
              },
          .flatten =
              [](const Value& value) {
                Flattened flat;
                walk(flat, "result", *static_cast<const Result*>(value.get()));
                return flat;
              },
          .blank = std::move(blank),
          .identity = identity_of(fn)};
}

// Erases the types of a call without a loss, runs it through `step(inputs, function)`, and restores
// them.
template <class Net, class Step, class Fn, class... Args>
auto typed_apply(std::vector<Net>& nets, const Step& step, Fn& fn, const Args&... arguments) {
  Scatterer inputs;
  walk_arguments(inputs, arguments...);
  const auto call = [&](ShardReader& reader) {
    return call_on_shard(fn, nets[reader.model()], reader, arguments...);
  };
  using Result = std::invoke_result_t<decltype(call), ShardReader&>;
  if constexpr (std::is_void_v<Result>) {
    step(inputs, erase_types<std::tuple<>>(fn, [&](ShardReader& reader) {
           call(reader);
           return std::pair(Loss(), std::tuple());
         }));
  } else {
    const auto run = [&](ShardReader& reader) { return std::pair(Loss(), call(reader)); };
    return step(inputs, erase_types<Result>(fn, run)).template rebuild<Result>();
  }
}

// What a function that trains returns beside its loss.
template <class Result>
struct Extras {};
template <>
struct Extras<Loss> {
  using Tuple = std::tuple<>;
};
template <class... Rest>
struct Extras<std::tuple<Loss, Rest...>> {
  using Tuple = std::tuple<Rest...>;
};
template <class Result>
concept HasLoss = requires { typename Extras<Result>::Tuple; };

// The same for a call that trains.
template <class Net, class Step, class Fn, class... Args>
auto typed_backward(std::vector<Net>& nets, const Step& step, Fn& fn, const Args&... arguments) {
  Scatterer inputs;
  walk_arguments(inputs, arguments...);
  const auto call = [&](ShardReader& reader) {
    return call_on_shard(fn, nets[reader.model()], reader, arguments...);
  };
  using Result = std::invoke_result_t<decltype(call), ShardReader&>;
  static_assert(
      HasLoss<Result>,
      "The function must return dp::Loss{sum, count}, or a std::tuple that starts with one.");
  using Tuple = typename Extras<Result>::Tuple;
  const auto run = [&](ShardReader& reader) {
    const auto divide = [](Loss loss, auto... rest) {
      return std::pair(std::move(loss), Tuple(std::move(rest)...));
    };
    if constexpr (std::is_same_v<Result, Loss>) {
      return divide(call(reader));
    } else {
      return std::apply(divide, call(reader));
    }
  };
  Trained trained = step(inputs, erase_types<Tuple>(fn, run));
  if constexpr (std::is_same_v<Result, Loss>) {
    return std::move(trained.loss);
  } else {
    return std::tuple_cat(std::tuple(std::move(trained.loss)), trained.extras.rebuild<Tuple>());
  }
}

}  // namespace tutti::dp::internal
