#pragma once

#include <boost/context/fiber.hpp>
#include <cstddef>
#include <memory>

namespace tutti::ops::cuda {

// A function with a stack of its own, which can pause and be resumed on the same thread. Boost
// switches the stacks, and this tells AddressSanitizer.
class Fiber {
 public:
  // `main` must neither return nor throw. The destructor unwinds its stack.
  explicit Fiber(void (*main)());
  Fiber(const Fiber&) = delete;
  ~Fiber();

  // Runs the fiber until it pauses.
  void resume();
  // Only on the fiber.
  void pause();

 private:
  struct Visit;
  struct Absence;

  std::unique_ptr<char[]> stack_;
  // The side that is not running.
  boost::context::fiber other_;
  const void* caller_stack_ = nullptr;
  size_t caller_size_ = 0;
};

}  // namespace tutti::ops::cuda
