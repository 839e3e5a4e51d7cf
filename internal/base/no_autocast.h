#pragma once

#include <ATen/autocast_mode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

namespace tutti::base_internal {

// Turns autocast off on this thread while it lives. It is for arithmetic that is Tutti's and not
// the model's, and for any that would overflow in half precision.
struct NoAutocast {
  c10::impl::ExcludeDispatchKeyGuard guard{c10::autocast_dispatch_keyset};
};

// While it lives, autocast casts a weight at each use on this thread, and keeps no copy.
class NoAutocastCache {
 public:
  NoAutocastCache() { at::autocast::set_autocast_cache_enabled(false); }
  NoAutocastCache(const NoAutocastCache&) = delete;
  ~NoAutocastCache() { at::autocast::set_autocast_cache_enabled(was_enabled_); }

 private:
  const bool was_enabled_ = at::autocast::is_autocast_cache_enabled();
};

}  // namespace tutti::base_internal
