#pragma once

#include <c10/core/DispatchKey.h>
#include <torch/library.h>

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace tutti::base_internal {

// Tutti's kernels under one of LibTorch's dispatch keys, which stay registered while this lives.
//
// If another library was there first, the claim steps back and leaves that library's kernels as
// they were. It does not throw then, since it may be made during static initialisation: whatever
// needs the kernels calls check(). LibTorch's own kernels may be replaced.
class KeyClaim {
 public:
  using Kernels = std::function<void(torch::Library& aten)>;

  // `purpose` completes "Tutti needs the key to". With a `fallback`, the whole key is Tutti's:
  // LibTorch refuses a later library's fallback, and its message quotes the purpose.
  KeyClaim(c10::DispatchKey key, std::string purpose, const Kernels& kernels,
           std::optional<torch::CppFunction> fallback = std::nullopt);

  // No other thread may be using the key.
  void add(const Kernels& kernels);

  // Throws std::runtime_error if the claim stepped back, or if a kernel has been replaced since. It
  // looks each kernel up, so call it when an object is made and not in every step.
  void check() const;

 private:
  void step_back(std::string rival);

  c10::DispatchKey key_;
  std::string purpose_;
  torch::Library aten_;
  torch::Library others_;
  std::vector<std::pair<c10::OperatorHandle, const void*>> kernels_;
  std::optional<std::string> rival_;
};

// The error of check(), for a rival that shows in another way.
[[noreturn]] void throw_key_taken(c10::DispatchKey key, const std::string& purpose,
                                  const std::string& rival);

}  // namespace tutti::base_internal
