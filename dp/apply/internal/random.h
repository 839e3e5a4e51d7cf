#pragma once

#include <ATen/core/Generator.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <cstdint>
#include <mutex>
#include <optional>
#include <unordered_map>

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

// While it lives, this thread's random operators draw from the stream `id` of the call's seed.
class RandomStream {
 public:
  RandomStream(CallSeed& seed, uint64_t id);
  RandomStream(const RandomStream&) = delete;
  ~RandomStream();

  at::Generator generator(c10::Device device);

 private:
  CallSeed& seed_;
  uint64_t id_;
  std::unordered_map<c10::Device, at::Generator> generators_;
  RandomStream* outer_;
  c10::impl::IncludeDispatchKeyGuard intercept_{kInterceptKey};
};

// SplitMix64's finaliser: nearby inputs give unrelated outputs.
inline uint64_t mix(uint64_t x) {
  x += 0x9E3779B97F4A7C15;
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

}  // namespace tutti::dp::internal
