#pragma once

#include <ATen/core/Generator.h>

#include <cstdint>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "tutti/dp/internal/workers/intercept.h"

// Gives each replica random numbers of its own, with no change to the model. Otherwise all would
// draw from LibTorch's default generators, in whatever order their threads got there.
namespace tutti::dp::internal {

// One number from the default CPU generator for a whole call. It is drawn only once a replica needs
// it, so a model without random layers leaves the caller's stream alone.
class CallSeed {
 public:
  uint64_t get();
  // What get() would draw, without drawing it.
  static uint64_t peek();
  // get() still draws, but returns this.
  void replace(uint64_t seed) { replacement_ = seed; }
  // Only once the replicas have stopped.
  bool is_drawn() const { return seed_.has_value(); }

 private:
  std::mutex mutex_;
  std::optional<uint64_t> seed_;
  std::optional<uint64_t> replacement_;
};

// The stream `id` of the call's seed. While it lives, this thread's random operators are
// intercepted, and draw from the stream that the ReplicaContext names.
class RandomStream {
 public:
  RandomStream(CallSeed& seed, uint64_t id) : seed_(seed), id_(id) {}
  RandomStream(const RandomStream&) = delete;

  at::Generator generator(c10::Device device);

 private:
  CallSeed& seed_;
  uint64_t id_;
  std::unordered_map<c10::Device, at::Generator> generators_;
  Interception interception_;
};

// What an operator draws from: `given` if that is defined, else the stream of this thread's
// replica, else the device's default generator.
at::Generator current_generator(c10::Device device, const at::Generator& given);

}  // namespace tutti::dp::internal
