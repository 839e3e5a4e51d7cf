#include "tutti/internal/ops/cuda/executor/fiber.h"

#include <utility>

extern "C" {
// Null unless AddressSanitizer is linked, which must be told which stack is in use.
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** frames, const void* stack, size_t size);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* frames, const void** stack, size_t* size);
[[gnu::weak]] void __asan_unpoison_memory_region(const volatile void* start, size_t size);
}

namespace tutti::ops::cuda {
namespace {

// No power of two, so that the stacks' tops do not compete for the same lines of the cache.
constexpr size_t kStackBytes = 64 * 1024 + 320;

// An allocator for a stack that has another owner.
struct Borrowed {
  boost::context::stack_context allocate() const {
    return {.size = kStackBytes, .sp = stack + kStackBytes};
  }
  void deallocate(boost::context::stack_context& /*context*/) const {}

  char* stack;
};

void leave(void** frames, const void* next_stack, size_t size) {
  if (__sanitizer_start_switch_fiber) __sanitizer_start_switch_fiber(frames, next_stack, size);
}

void arrive(void* frames, const void** last_stack, size_t* size) {
  if (__sanitizer_finish_switch_fiber) __sanitizer_finish_switch_fiber(frames, last_stack, size);
}

}  // namespace

// Lives on the caller's stack while the fiber runs.
struct Fiber::Visit {
  explicit Visit(const Fiber& fiber) { leave(&frames, fiber.stack_.get(), kStackBytes); }
  Visit(const Visit&) = delete;
  ~Visit() { arrive(frames, nullptr, nullptr); }

  void* frames = nullptr;
};

// Lives on the fiber's stack while the caller runs.
struct Fiber::Absence {
  explicit Absence(Fiber& fiber) : fiber(fiber) {
    leave(&frames, fiber.caller_stack_, fiber.caller_size_);
  }
  Absence(const Absence&) = delete;
  ~Absence() { arrive(frames, &fiber.caller_stack_, &fiber.caller_size_); }

  Fiber& fiber;
  void* frames = nullptr;
};

Fiber::Fiber(void (*main)())
    : stack_(std::make_unique_for_overwrite<char[]>(kStackBytes)),
      other_(std::allocator_arg, Borrowed{stack_.get()},
             [this, main](boost::context::fiber&& caller) {
               arrive(nullptr, &caller_stack_, &caller_size_);
               other_ = std::move(caller);
               try {
                 main();
               } catch (...) {
                 // The destructor's unwinding. Frames of Boost's are still alive, so none are
                 // freed.
                 void* frames = nullptr;
                 leave(&frames, caller_stack_, caller_size_);
                 throw;
               }
               return std::move(other_);
             }) {}

Fiber::~Fiber() {
  {
    const Visit visit(*this);
    other_ = {};
  }
  if (__asan_unpoison_memory_region) __asan_unpoison_memory_region(stack_.get(), kStackBytes);
}

void Fiber::resume() {
  const Visit visit(*this);
  other_ = std::move(other_).resume();
}

void Fiber::pause() {
  const Absence absence(*this);
  other_ = std::move(other_).resume();
}

}  // namespace tutti::ops::cuda
