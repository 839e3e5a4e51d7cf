#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/Exception.h>

#include <cstdint>
#include <functional>

namespace tutti::dp::internal {

class Engine;

// The user's code is running for the self-check, and not for the caller. It takes nothing from the
// caller's generators, and its warnings are dropped. Replicas' threads inherit it.
class Rehearsal {
 public:
  // Makes a rehearsal, or none, this thread's current one while it lives.
  class Scope {
   public:
    explicit Scope(Rehearsal* rehearsal);
    Scope(const Scope&) = delete;
    ~Scope();

   private:
    Rehearsal* const outer_;
    c10::WarningUtils::WarningHandlerGuard warnings_;
  };

  virtual ~Rehearsal() = default;

  static Rehearsal* current();

  // What the replicas' random streams derive from.
  virtual uint64_t seed() const { return 0; }
  // Whether a row's random numbers must not depend on its place.
  virtual bool draws_alike() const { return false; }
  // Stands in for `run()`, a random operator on the stack.
  virtual void draw(const c10::OperatorHandle& /*op*/, torch::jit::Stack& /*stack*/,
                    const std::function<void()>& run) {
    run();
  }
  // What runs in the place of a wrapper that the function calls. Throws if nothing can.
  virtual Engine& stand_in(Engine& engine) { return engine; }
};

}  // namespace tutti::dp::internal
