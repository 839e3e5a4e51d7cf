#include "tutti/internal/transport/link.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <tuple>
#include <unordered_map>

namespace tutti::transport_internal {
namespace {

bool are_peers(c10::Device a, c10::Device b) {
  return !a.is_cpu() && !a.is_meta() && a.type() == b.type() && a.index() != b.index();
}

bool delivers_pattern(c10::Device from, c10::Device to) {
  // It differs by direction, so that memory left by the other trial cannot pass.
  const auto pattern =
      at::arange(1 << 16, at::kLong) * 0x9E3779B1LL + from.index() * 256 + to.index();
  return pattern.to(from).to(to).cpu().equal(pattern);
}

// The verdicts describe the hardware, so the whole process shares them.
bool is_sound(c10::Device a, c10::Device b, bool afresh) {
  static std::mutex mutex;
  static std::map<std::tuple<c10::DeviceType, int, int>, bool> verdicts;
  const std::tuple<c10::DeviceType, int, int> key(a.type(), std::min(a.index(), b.index()),
                                                  std::max(a.index(), b.index()));
  const std::lock_guard lock(mutex);
  if (afresh || !verdicts.contains(key)) {
    const bool sound = delivers_pattern(a, b) && delivers_pattern(b, a);
    verdicts[key] = sound;
    if (!sound) {
      TORCH_WARN("Direct copies between ", a, " and ", b,
                 " deliver wrong data, so Tutti copies "
                 "through the host. Turning off PCIe ACS or the IOMMU often mends such a link.");
    }
  }
  return verdicts[key];
}

// The caller may overwrite pinned memory as soon as this returns, so the host waits for the copy.
// On a stream of its own that takes less time than staging would, and overlaps the device's work.
at::Tensor upload_pinned(const at::Tensor& tensor, c10::Device device) {
  const c10::impl::VirtualGuardImpl backend(device.type());
  thread_local std::unordered_map<c10::Device, c10::Stream> streams;
  if (!streams.contains(device)) streams.emplace(device, backend.getStreamFromGlobalPool(device));
  const c10::Stream consumer = backend.getStream(device);
  const c10::StreamGuard own_stream(streams.at(device));
  at::Tensor moved = tensor.to(device);
  backend.recordDataPtrOnStream(moved.storage().data_ptr(), consumer);
  return moved;
}

at::Tensor upload(const at::Tensor& tensor, c10::Device device) {
  if (tensor.layout() != at::kStrided || tensor.is_quantized() || tensor.is_nested() ||
      tensor.numel() == 0 || device.is_meta()) {
    return tensor.to(device);
  }
  // Pinning memory needs a context, and would make the process's first on the current device.
  const c10::DeviceGuard guard(device);
  if (!tensor.requires_grad() && tensor.is_non_overlapping_and_dense() && tensor.is_pinned())
    return upload_pinned(tensor, device);
  // A pinned copy of our own: the caller may overwrite theirs before the device has read it.
  const auto staged = at::empty_like(tensor, tensor.options().pinned_memory(true));
  return staged.copy_(tensor).to(device, /*dtype=*/tensor.scalar_type(), /*non_blocking=*/true);
}

}  // namespace

at::Tensor move_to(const at::Tensor& tensor, c10::Device device) {
  if (!tensor.defined()) return tensor;
  if (device.is_cpu()) return tensor.cpu();
  if (!device.has_index() && !device.is_meta()) {
    device = c10::impl::VirtualGuardImpl(device.type()).getDevice();
  }
  if (tensor.device() == device) return tensor;
  if (tensor.is_cpu()) return upload(tensor, device);
  if (are_peers(tensor.device(), device) && !is_sound(tensor.device(), device, false)) {
    return upload(tensor.cpu(), device);
  }
  return tensor.to(device);
}

bool check_links(const std::vector<c10::Device>& devices) {
  bool sound = true;
  for (size_t a = 0; a < devices.size(); ++a) {
    for (size_t b = 0; b < a; ++b) {
      if (are_peers(devices[a], devices[b]) && !is_sound(devices[b], devices[a], true))
        sound = false;
    }
  }
  return sound;
}

}  // namespace tutti::transport_internal
