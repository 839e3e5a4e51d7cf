#pragma once

#include <ATen/core/Generator.h>

#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <utility>

#include "tutti/dp/internal/workers/intercept.h"

// Gives each replica random numbers of its own, with no change to the model. Otherwise all would
// draw from LibTorch's default generators, in whatever order their threads got there.
namespace tutti::dp::internal {

// One number from the default CPU generator for a whole call. It is drawn only once a replica needs
// it, so a model without random layers leaves the caller's stream alone.
class CallSeed {
 public:
  CallSeed();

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

// A generator for each device. While it lives, this thread's random operators are intercepted, and
// draw from the stream that the ReplicaContext names.
class RandomStream {
 public:
  // Is asked at the first draw on a device, and may throw to refuse it.
  using Seeds = std::function<uint64_t(c10::Device)>;

  explicit RandomStream(Seeds seeds) : seeds_(std::move(seeds)) {}
  // The stream `id` of the call's seed.
  RandomStream(CallSeed& seed, uint64_t id);
  RandomStream(const RandomStream&) = delete;

  at::Generator generator(c10::Device device);

 private:
  Seeds seeds_;
  std::unordered_map<c10::Device, at::Generator> generators_;
  Interception interception_;
};

// A stream that serves this thread while it lives, whether or not a replica runs there. They nest.
class ThreadStream : public RandomStream {
 public:
  explicit ThreadStream(Seeds seeds);
  ~ThreadStream();

 private:
  ThreadStream* const outer_;
};

// What an operator draws from: `given` if that is defined, else the stream of this thread or of its
// replica, else the device's default generator.
at::Generator current_generator(c10::Device device, const at::Generator& given);

}  // namespace tutti::dp::internal
