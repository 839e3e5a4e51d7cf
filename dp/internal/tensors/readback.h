#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <optional>

namespace tutti::dp::internal {

// A tensor on its way to the host, for a check that can be made a few steps late. The host never
// waits for it.
class Readback {
 public:
  explicit Readback(const at::Tensor& tensor) : host_(tensor.to(at::kCPU, /*non_blocking=*/true)) {
    if (tensor.is_cpu()) return;
    const auto type = tensor.device().type();
    copied_.emplace(type).record(c10::impl::VirtualGuardImpl(type).getStream(tensor.device()));
  }

  // Undefined until it has arrived.
  at::Tensor get() const { return !copied_ || copied_->query() ? host_ : at::Tensor(); }

 private:
  at::Tensor host_;
  std::optional<c10::Event> copied_;
};

}  // namespace tutti::dp::internal
