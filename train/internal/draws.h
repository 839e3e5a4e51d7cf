#pragma once

#include <ATen/core/Generator.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <cstdint>
#include <optional>

namespace tutti::train::internal {

// Keeps a loader's threads from LibTorch's default generator, which they and the model would reach
// in no fixed order. While this lives, the thread's operators that are given no generator draw from
// one with that seed. Without a seed they throw std::logic_error. Scopes nest.
class Draws {
 public:
  explicit Draws(std::optional<uint64_t> seed);
  Draws(const Draws&) = delete;
  ~Draws();

  at::Generator generator() const;

 private:
  const std::optional<uint64_t> seed_;
  mutable at::Generator generator_;
  const Draws* const outer_;
  c10::impl::IncludeDispatchKeyGuard intercepted_;
};

}  // namespace tutti::train::internal
