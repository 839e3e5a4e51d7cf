#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "tutti/train/internal/batches.h"
#include "tutti/train/internal/loader_threads.h"

namespace tutti::train {

struct LoaderOptions {
  // Where to start, in a resumed epoch. Earlier batches are not made.
  int64_t first_batch = 0;
  // Each makes one batch at a time. Zero takes one for each core, from 2 to 16.
  int threads = 0;
  // If it is an accelerator, the batches' tensors come in pinned memory. They stay on the CPU.
  c10::Device pin_for = c10::kCPU;
  // For the random numbers that the functions of load_batches draw.
  uint64_t seed = 0;
};

// Makes batches on threads, a few ahead of the loop, and hands them out in order.
//
//   train::Prefetcher batches(steps, [&](int64_t step) { return make_batch(step); });
//   for (const auto& batch : batches) ...
//
// `make` runs on several threads at once, from construction to destruction, and its operators use
// one thread each. A random operator there needs a generator, and throws std::logic_error without
// one. Use the prefetcher itself from one thread.
template <class Batch>
class Prefetcher {
 public:
  // For the batches 0 to `count` - 1. Throws std::invalid_argument for an option out of range.
  Prefetcher(int64_t count, std::function<Batch(int64_t)> make, const LoaderOptions& options = {})
      : pipeline_(internal::start_loading(
            options.first_batch, count, options.threads,
            [make = std::move(make), device = options.pin_for](int64_t number) {
              return std::make_shared<Batch>(pinned(make(number), device));
            })) {}

  bool done() const { return pipeline_->done(); }

  // Throws what `make` threw for this batch; the next call goes on with the following one. Throws
  // std::out_of_range once done().
  Batch next() {
    if (done()) throw std::out_of_range("the loader has no batch left");
    return std::move(*pipeline_->take<Batch>());
  }

  // For one pass of a range-based for loop. A batch is taken when it is first looked at.
  class Iterator {
   public:
    explicit Iterator(Prefetcher& owner) : owner_(&owner) {}
    Batch& operator*() {
      if (!batch_) batch_.emplace(owner_->next());
      return *batch_;
    }
    Iterator& operator++() {
      **this;
      batch_.reset();
      return *this;
    }
    bool operator==(std::default_sentinel_t /*end*/) const { return !batch_ && owner_->done(); }

   private:
    Prefetcher* owner_;
    std::optional<Batch> batch_;
  };
  Iterator begin() { return Iterator(*this); }
  std::default_sentinel_t end() const { return {}; }

 private:
  static Batch pinned(Batch batch, c10::Device device) {
    if (device.is_cpu()) return batch;
    return internal::replace_tensors(
        batch, [&](const at::Tensor& tensor) { return internal::pinned_for(device, tensor); });
  }

  std::unique_ptr<base_internal::Pipeline> pipeline_;
};

template <class Make>
Prefetcher(int64_t, Make, const LoaderOptions& = {})
    -> Prefetcher<std::invoke_result_t<Make&, int64_t>>;

}  // namespace tutti::train
