#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <optional>

#include "tutti/internal/transport/event.h"

namespace tutti::dp::internal {

// A tensor on its way to the host, for a check that can be made a few steps late. The host never
// waits for it.
class Readback {
 public:
  explicit Readback(const at::Tensor& tensor) : host_(tensor) {
    if (tensor.is_cpu()) return;
    // The pinned memory's allocator polls events of its own.
    const c10::DeviceGuard guard(tensor.device());
    host_ = tensor.to(at::kCPU, /*non_blocking=*/true);
    copied_.emplace(c10::impl::VirtualGuardImpl(tensor.device().type()).getStream(tensor.device()));
  }

  // Undefined until it has arrived.
  at::Tensor get() const { return !copied_ || copied_->is_done() ? host_ : at::Tensor(); }

 private:
  at::Tensor host_;
  std::optional<transport_internal::Event> copied_;
};

}  // namespace tutti::dp::internal
