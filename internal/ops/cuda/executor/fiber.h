#pragma once

#include <cstddef>
#include <memory>

namespace tutti::ops::cuda {

// A function with a stack of its own, which can pause and be resumed on the same thread. It is what
// swapcontext offers, without that function's system call in each switch.
class Fiber {
 public:
  // `main` must neither return nor throw.
  explicit Fiber(void (*main)());
  Fiber(const Fiber&) = delete;
  ~Fiber();

  // Runs the fiber until it pauses.
  void resume();
  // Only on the fiber.
  void pause();

 private:
  static void start(Fiber* fiber);

  void (*main_)();
  std::unique_ptr<char[]> stack_;
  // The stack pointer of the side that is not running.
  void* other_;
  // For AddressSanitizer.
  const void* caller_stack_ = nullptr;
  size_t caller_size_ = 0;
};

}  // namespace tutti::ops::cuda
