#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>

namespace tutti::base_internal {

// Turns autocast off on this thread while it lives. It is for arithmetic that is Tutti's and not
// the model's, and for any that would overflow in half precision.
struct NoAutocast {
  c10::impl::ExcludeDispatchKeyGuard guard{c10::autocast_dispatch_keyset};
};

}  // namespace tutti::base_internal
