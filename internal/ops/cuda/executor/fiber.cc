#include "tutti/internal/ops/cuda/executor/fiber.h"

#include <cstdint>

#ifndef __x86_64__
#error "Simulated kernels need x86-64, as the pinned libraries do"
#endif

extern "C" {
// Null unless AddressSanitizer is linked, which must be told which stack is in use.
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** frames, const void* stack, size_t size);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* frames, const void** stack, size_t* size);
[[gnu::weak]] void __asan_unpoison_memory_region(const volatile void* start, size_t size);

// Exchanges the stack pointer with `*other`, and with it the registers that a call must preserve.
// `fiber` stays in its register, so a new fiber gets it as its argument.
void tutti_switch_stack(void* fiber, void** other);
}

asm(R"(
  .pushsection .text
  .globl tutti_switch_stack
  .hidden tutti_switch_stack
  .type tutti_switch_stack, @function
tutti_switch_stack:
  .irp r, rbp, rbx, r12, r13, r14, r15
  push %\r
  .endr
  mov (%rsi), %rax
  mov %rsp, (%rsi)
  mov %rax, %rsp
  .irp r, r15, r14, r13, r12, rbx, rbp
  pop %\r
  .endr
  ret
  .popsection
)");

namespace tutti::ops::cuda {
namespace {

// No power of two, so that the stacks' tops do not compete for the same lines of the cache.
constexpr size_t kStackBytes = 64 * 1024 + 320;

void leave(void** frames, const void* next_stack, size_t size) {
  if (__sanitizer_start_switch_fiber) __sanitizer_start_switch_fiber(frames, next_stack, size);
}

void arrive(void* frames, const void** last_stack, size_t* size) {
  if (__sanitizer_finish_switch_fiber) __sanitizer_finish_switch_fiber(frames, last_stack, size);
}

}  // namespace

Fiber::Fiber(void (*main)())
    : main_(main), stack_(std::make_unique_for_overwrite<char[]>(kStackBytes)) {
  // As a switch leaves it: six registers, where to go on, and a null return address above that.
  void** frame = reinterpret_cast<void**>(stack_.get() + kStackBytes) - 8;
  std::uninitialized_fill_n(frame, 8, nullptr);
  frame[6] = reinterpret_cast<void*>(&start);
  other_ = static_cast<void*>(frame);
}

Fiber::~Fiber() {
  if (__asan_unpoison_memory_region) __asan_unpoison_memory_region(stack_.get(), kStackBytes);
}

void Fiber::start(Fiber* fiber) {
  arrive(nullptr, &fiber->caller_stack_, &fiber->caller_size_);
  fiber->main_();
}

void Fiber::resume() {
  void* frames = nullptr;
  leave(&frames, stack_.get(), kStackBytes);
  tutti_switch_stack(this, &other_);
  arrive(frames, nullptr, nullptr);
}

void Fiber::pause() {
  void* frames = nullptr;
  leave(&frames, caller_stack_, caller_size_);
  tutti_switch_stack(this, &other_);
  arrive(frames, &caller_stack_, &caller_size_);
}

}  // namespace tutti::ops::cuda
