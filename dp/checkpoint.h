#pragma once

#include <c10/core/GradMode.h>

#include <memory>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>

#include "tutti/dp/internal/checkpoint/block.h"

namespace tutti::dp {

// Returns `fn(arguments...)`, but keeps none of its activations. The backward pass calls `fn` again
// to get them back, so this trades time for memory:
//
//   for (auto& block : blocks) x = dp::checkpoint(block, x);
//   x = dp::checkpoint([this](torch::Tensor h) { return second(first(h).relu()); }, x);
//
// The gradients are those of the plain call, second derivatives included. The second run has the
// first one's random draws, autocast and results of collectives, and it leaves buffers such as
// BatchNorm's statistics alone. Checkpoints nest, and work inside or outside a replica.
//
// `fn` and the arguments are copied, and whatever `fn` refers to must live until the backward pass.
// It may also be a module. The result is a tensor or a nested value. Throws std::logic_error if an
// argument or a weight is changed in place, and the backward pass does if `fn` computes something
// else the second time.
template <class Fn, class... Args>
auto checkpoint(Fn fn, Args... arguments) {
  using Result = decltype(internal::call_block(fn, arguments...));
  static_assert(!std::is_void_v<Result>, "The function must return what it computes.");
  if (!c10::GradMode::is_enabled()) return internal::call_block(fn, arguments...);

  const auto inputs = internal::tensors_in</*kAllowOpaque=*/true>(std::tie(arguments...));
  const auto call = [held = std::make_shared<Fn>(std::move(fn)), arguments...]() -> Result {
    // Copies, in case the function assigns to its parameters.
    std::tuple<Args...> own(arguments...);
    return std::apply([&](auto&... each) { return internal::call_block(*held, each...); }, own);
  };
  std::optional<Result> result;
  internal::run_block(
      inputs, [&] { return internal::tensors_in(result.emplace(call())); },
      [&](const std::vector<at::Tensor>& outputs) {
        result.emplace(internal::with_tensors(*result, outputs));
      },
      [call] { return internal::tensors_in(call()); });
  return Result(std::move(*result));
}

}  // namespace tutti::dp
