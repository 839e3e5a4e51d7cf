#include "tutti/device/internal/sim/copy.h"

#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/empty.h>

#include <array>
#include <mutex>

#include "tutti/device/internal/sim/host_scope.h"
#include "tutti/device/internal/sim/memory.h"
#include "tutti/device/internal/sim/scheduler.h"
#include "tutti/device/internal/sim/tensors.h"

namespace tutti::device::sim::internal {
namespace {

std::mutex links_mutex;
Counters traffic;
std::array<std::array<bool, kDeviceCount>, kDeviceCount> corrupt_links{};

// Flips every bit, so that no value arrives intact by luck.
void garble(const at::Tensor& tensor) {
  if (tensor.scalar_type() == at::kBool) {
    tensor.logical_not_();
    return;
  }
  const at::Tensor packed = at::empty({tensor.numel()}, tensor.options());
  packed.view(tensor.sizes()).copy_(tensor);
  packed.view(at::kByte).bitwise_not_();
  tensor.copy_(packed.view(tensor.sizes()));
}

void submit(c10::Stream stream, const at::Tensor& target, const at::Tensor& source,
            bool corrupt = false) {
  const auto work = [to = host_view(target), from = host_view(source), corrupt] {
    to.copy_(from);
    if (corrupt) garble(to);
  };
  if (const Scheduler::Lock late = scheduler().lock_if_late()) {
    const Point point = scheduler().enqueue(stream, work);
    note_use(target.storage().data_ptr(), point);
    note_use(source.storage().data_ptr(), point);
  } else {
    const HostScope scope;
    work();
  }
}

void copy_between_devices(const at::Tensor& target, const at::Tensor& source) {
  bool corrupt = false;
  {
    const std::scoped_lock lock(links_mutex);
    ++traffic.peer_copies;
    traffic.peer_bytes += target.nbytes();
    traffic.sent_bytes[source.get_device()] += target.nbytes();
    traffic.received_bytes[target.get_device()] += target.nbytes();
    corrupt = corrupt_links[source.get_device()][target.get_device()];
  }
  const c10::Stream sender = current_stream(source.device());
  const c10::Stream receiver = current_stream(target.device());
  scheduler().wait(sender, scheduler().record(receiver));
  submit(sender, target, source, corrupt);
  scheduler().wait(receiver, scheduler().record(sender));
}

void copy_with_host(const at::Tensor& target, const at::Tensor& source, bool non_blocking) {
  {
    const std::scoped_lock lock(links_mutex);
    ++traffic.host_copies;
    traffic.host_bytes += target.nbytes();
  }
  const c10::Stream stream = current_stream(target.is_cpu() ? source.device() : target.device());
  if (non_blocking && source.is_cpu()) {
    // The caller may change the source as soon as the call returns.
    const HostScope scope;
    submit(stream, target, source.clone());
    return;
  }
  submit(stream, target, source);
  // Only pinned memory can be written behind the host's back.
  if (!non_blocking || !is_pinned(target.storage().data())) scheduler().synchronize(stream);
}

}  // namespace

at::Tensor& copy(at::Tensor& target, const at::Tensor& source, bool non_blocking) {
  if (source._is_zerotensor()) return target.zero_();
  TORCH_CHECK(!target._is_zerotensor(), "ZeroTensors are immutable");
  for (const c10::Device device : {target.device(), source.device()}) {
    TORCH_CHECK(device.is_cpu() || device.type() == kSim,
                "cannot copy between a simulated device and ", device);
  }
  TORCH_CHECK(at::is_expandable_to(source.sizes(), target.sizes()),
              "cannot copy a tensor of shape ", source.sizes(), " into one of shape ",
              target.sizes());
  if (target.numel() == 0 || target.is_same(source)) return target;
  at::assert_no_internal_overlap(target);
  at::assert_no_partial_overlap(target, source);

  if (target.is_cpu() || source.is_cpu()) {
    copy_with_host(target, source, non_blocking);
  } else if (target.device() != source.device()) {
    copy_between_devices(target, source);
  } else {
    scheduler().count_launch();
    submit(current_stream(target.device()), target, source);
  }
  return target;
}

Counters copy_counters() {
  const std::scoped_lock lock(links_mutex);
  return traffic;
}

void corrupt_link(c10::Device first, c10::Device second) {
  const c10::DeviceIndex a = index_of(first);
  const c10::DeviceIndex b = index_of(second);
  TORCH_CHECK(a != b, "a link joins two different devices, but both are ", first);
  const std::scoped_lock lock(links_mutex);
  corrupt_links[a][b] = corrupt_links[b][a] = true;
}

void reset_copies() {
  const std::scoped_lock lock(links_mutex);
  traffic = {};
  corrupt_links = {};
}

}  // namespace tutti::device::sim::internal
