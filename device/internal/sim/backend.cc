// Presents the simulated devices to LibTorch, and to device::select.

#include <ATen/Context.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/DeviceType.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "tutti/device/internal/policy/machine.h"
#include "tutti/device/internal/sim/fallback.h"
#include "tutti/device/internal/sim/generator.h"
#include "tutti/device/internal/sim/memory.h"
#include "tutti/device/internal/sim/operators.h"
#include "tutti/device/internal/sim/scheduler.h"
#include "tutti/internal/base/key_claim.h"
#include "tutti/internal/transport/simulated.h"

namespace tutti::device::sim::internal {
namespace {

using c10::Device;
using c10::DeviceIndex;
using c10::Stream;

DeviceIndex exchange_device(Device device) {
  const DeviceIndex before = index_of(kSim);
  set_current_device(index_of(device));
  return before;
}

// An event is null until it is first recorded.
class Guard final : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return kSim; }
  DeviceIndex deviceCount() const noexcept override { return kDeviceCount; }

  Device getDevice() const override { return {kSim, index_of(kSim)}; }
  Device exchangeDevice(Device device) const override { return {kSim, exchange_device(device)}; }
  void setDevice(Device device) const override { exchange_device(device); }
  void uncheckedSetDevice(Device device) const noexcept override {
    set_current_device(device.index());
  }
  void synchronizeDevice(DeviceIndex index) const override {
    scheduler().synchronize(Device(kSim, index));
  }

  Stream getStream(Device device) const override { return current_stream(device); }
  Stream getDefaultStream(Device device) const override {
    return Stream(Stream::DEFAULT, {kSim, index_of(device)});
  }
  Stream getStreamFromGlobalPool(Device device, bool /*high_priority*/) const override {
    return pooled_stream(device);
  }
  Stream getNewStream(Device device, int /*priority*/) const override {
    return pooled_stream(device);
  }
  Stream exchangeStream(Stream stream) const override {
    const Stream before = current_stream(stream.device());
    set_current_stream(stream);
    return before;
  }
  bool queryStream(const Stream& stream) const override {
    return scheduler().query(scheduler().tail(stream));
  }
  void synchronizeStream(const Stream& stream) const override { scheduler().synchronize(stream); }
  void recordDataPtrOnStream(const c10::DataPtr& data, const Stream& stream) const override {
    record_stream(data, stream);
  }

  void record(void** event, const Stream& stream, DeviceIndex index,
              c10::EventFlag /*flag*/) const override {
    TORCH_CHECK(index == -1 || index == stream.device_index(), "Event device index ",
                static_cast<int>(index), " does not match recording stream's device index ",
                static_cast<int>(stream.device_index()), ".");
    const Scheduler::Lock lock = scheduler().lock();
    if (!*event) *event = new Event;
    *static_cast<Event*>(*event) = scheduler().record(stream);
  }
  void block(void* event, const Stream& stream) const override {
    if (event) scheduler().wait(stream, *static_cast<Event*>(event));
  }
  bool queryEvent(void* event) const override {
    const Scheduler::Lock lock = scheduler().lock();
    return !event || scheduler().query(static_cast<Event*>(event)->point);
  }
  void synchronizeEvent(void* event) const override {
    const Scheduler::Lock lock = scheduler().lock();
    if (event) scheduler().synchronize(static_cast<Event*>(event)->point);
  }
  void destroyEvent(void* event, DeviceIndex /*index*/) const noexcept override {
    const Scheduler::Lock lock = scheduler().lock();
    delete static_cast<Event*>(event);
  }
};

class Hooks final : public at::PrivateUse1HooksInterface {
 public:
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(DeviceIndex /*index*/) const override { return true; }

  DeviceIndex deviceCount() const override { return kDeviceCount; }
  DeviceIndex getCurrentDevice() const override { return index_of(kSim); }
  void setCurrentDevice(DeviceIndex index) const override { exchange_device({kSim, index}); }
  DeviceIndex exchangeDevice(DeviceIndex index) const override {
    return exchange_device({kSim, index});
  }
  DeviceIndex maybeExchangeDevice(DeviceIndex index) const override {
    return exchange_device({kSim, index});
  }

  const at::Generator& getDefaultGenerator(DeviceIndex index) const override {
    return default_generator({kSim, index});
  }
  at::Generator getNewGenerator(DeviceIndex index) const override {
    return new_generator({kSim, index});
  }

  bool isPinnedPtr(const void* data) const override { return is_pinned(data); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return pinned_allocator(); }
  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    grow(storage, bytes);
  }
};

// Null if another back end was there first.
const Guard* own_guard = nullptr;

// Waits for a spec to name the devices, because they take CUDA's place as LibTorch's accelerator.
void activate() {
  if (c10::is_privateuse1_backend_registered() ||
      c10::impl::getDeviceGuardImpl(kSim) != own_guard) {
    base_internal::throw_key_taken(c10::DispatchKey::PrivateUse1, kSimPurpose,
                                   "the back end " + c10::get_privateuse1_backend());
  }
  register_operators();
  transport_internal::launch_simulated = &launch_kernel;
  c10::SetAllocator(kSim, device_allocator());
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  c10::register_privateuse1_backend("sim");
  at::globalContext().lazyInitDevice(kSim);
}

// The guard cannot wait: the autograd engine counts devices once, on the first backward.
[[maybe_unused]] const bool offered = [] {
  if (!c10::impl::hasDeviceGuardImpl(kSim))
    c10::impl::registerDeviceGuard(kSim, own_guard = new Guard);
  device::internal::offer_sim(&activate);
  return true;
}();

}  // namespace
}  // namespace tutti::device::sim::internal

// The CMake target asks the linker for this, so that it keeps the file.
extern "C" void tutti_sim_anchor() {}
