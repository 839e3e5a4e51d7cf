#pragma once

#include <ATen/core/Generator.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <cstdint>
#include <mutex>
#include <optional>
#include <unordered_map>

// Gives each replica random numbers of its own, with no change to the model. Otherwise all would
// draw from LibTorch's default generators, in whatever order their threads got there.
namespace tutti::dp::internal {

// The dispatch key under which workers intercept operators. It lies above autograd, so it sees
// composite operators whole, and LibTorch registers nothing there. (CustomRNGKeyId counts as a back
// end: including it would swap many CPU kernels for generic ones.)
inline constexpr auto kInterceptKey = c10::DispatchKey::DeferredInit;

// One number from the default CPU generator for a whole call. It is drawn only once a replica needs
// it, so a model without random layers leaves the caller's stream alone.
class CallSeed {
 public:
  uint64_t get();

 private:
  std::mutex mutex_;
  std::optional<uint64_t> seed_;
};

// The stream `id` of the call's seed. While it lives, this thread's random operators are
// intercepted, and draw from the stream that the ReplicaContext names.
class RandomStream {
 public:
  RandomStream(CallSeed& seed, uint64_t id);
  RandomStream(const RandomStream&) = delete;

  at::Generator generator(c10::Device device);

 private:
  CallSeed& seed_;
  uint64_t id_;
  std::unordered_map<c10::Device, at::Generator> generators_;
  c10::impl::IncludeDispatchKeyGuard intercept_{kInterceptKey};
};

}  // namespace tutti::dp::internal
