#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <string>

namespace tutti::base_internal {
class KeyClaim;
}  // namespace tutti::base_internal

// Catches LibTorch's random and in-place operators on this thread, with no change to the model.
// Random ones get the generator of the replica, checkpoint or loader that is running, and in-place
// and out= ones are reported before they write. In the self-check, indices are tried first.
namespace tutti::dp::internal {

// The dispatch key under which operators are intercepted. It lies above autograd, so it sees
// composite operators whole, and LibTorch registers nothing there. (CustomRNGKeyId counts as a back
// end: including it would swap many CPU kernels for generic ones.)
inline constexpr auto kInterceptKey = c10::DispatchKey::DeferredInit;

base_internal::KeyClaim& intercept_claim();

// Operators are intercepted while it lives.
class Interception {
 public:
  Interception();
  // Throws if another library has taken the key. The first Interception calls it too.
  static void check();

 private:
  c10::impl::IncludeDispatchKeyGuard guard_;
};

// Hears of a replica's in-place and out= operators, even those on data(), which no version counter
// shows.
class WriteWatcher {
 public:
  virtual ~WriteWatcher() = default;
  // `op` is a name such as "aten::add_". If this throws, nothing is written.
  virtual void before_write(const at::Tensor& target, const std::string& op) = 0;
};

}  // namespace tutti::dp::internal
