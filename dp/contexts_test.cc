#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/util/ScopeExit.h>
#include <torch/torch.h>

#include <atomic>

#include "tutti/dp/sharded_optimizer.h"
#include "tutti/tests/support/nets.h"

// CUDA makes a context on the current device of a thread that uses an event. Every thread starts on
// device 0, so a rank that does not own that one must never use an event from there.
namespace tutti::dp {
namespace {

using c10::Device;
using c10::DeviceIndex;
using c10::Stream;
using torch::Tensor;

constexpr auto kSim = c10::kPrivateUse1;

// Passes everything on to the simulated devices, and counts the uses of events.
class EventSpy final : public c10::impl::DeviceGuardImplInterface {
 public:
  const DeviceGuardImplInterface* const real = c10::impl::getDeviceGuardImpl(kSim);
  mutable std::atomic<int> from_first = 0;
  mutable std::atomic<int> from_others = 0;

  void record(void** event, const Stream& stream, DeviceIndex index,
              c10::EventFlag flag) const override {
    noted()->record(event, stream, index, flag);
  }
  void block(void* event, const Stream& stream) const override { noted()->block(event, stream); }
  bool queryEvent(void* event) const override { return noted()->queryEvent(event); }
  void destroyEvent(void* event, DeviceIndex index) const noexcept override {
    noted()->destroyEvent(event, index);
  }

  c10::DeviceType type() const override { return kSim; }
  DeviceIndex deviceCount() const noexcept override { return real->deviceCount(); }
  Device getDevice() const override { return real->getDevice(); }
  Device exchangeDevice(Device device) const override { return real->exchangeDevice(device); }
  void setDevice(Device device) const override { real->setDevice(device); }
  void uncheckedSetDevice(Device device) const noexcept override {
    real->uncheckedSetDevice(device);
  }
  Stream getStream(Device device) const override { return real->getStream(device); }
  Stream exchangeStream(Stream stream) const override { return real->exchangeStream(stream); }
  Stream getStreamFromGlobalPool(Device device, bool high_priority) const override {
    return real->getStreamFromGlobalPool(device, high_priority);
  }
  void recordDataPtrOnStream(const c10::DataPtr& data, const Stream& stream) const override {
    real->recordDataPtrOnStream(data, stream);
  }

 private:
  const DeviceGuardImplInterface* noted() const {
    ++(real->getDevice().index() == 0 ? from_first : from_others);
    return real;
  }
};

class Contexts : public testing::OnDevices {};
TUTTI_ON_DEVICES(Contexts, testing::Hardware::kSim);

TEST_P(Contexts, TrainingOnOtherDevicesUsesNoEventFromTheFirst) {
  // Autograd's threads may still hold it after the test.
  static const EventSpy spy;
  c10::impl::registerDeviceGuard(kSim, &spy);
  const auto restore = c10::make_scope_exit([] { c10::impl::registerDeviceGuard(kSim, spy.real); });
  const auto step = [](testing::Net& net, const Tensor& x, const Tensor& scale) {
    // A written buffer is read back to the host.
    net->state.add_(1);
    return testing::squares(net->normalized(x) * scale);
  };
  for (const char* spec : {"sim:2", "sim:2,sim:3", "sim:2,cpu"}) {
    SCOPED_TRACE(spec);
    spy.from_first = 0;
    {
      DataParallel parallel(testing::make_kit, device::select(spec), {.bucket_bytes = 64});
      ShardedOptimizer optimizer(parallel, [](const std::vector<Tensor>& share) {
        return std::make_unique<torch::optim::AdamW>(share);
      });
      const auto scale = torch::ones({}, torch::kDouble).to(Device(kSim, 2)).requires_grad_();
      for (int round = 0; round < 4; ++round) {
        if (round == 2) parallel.module()->in->weight.register_hook([](const Tensor&) {});
        parallel.backward(step, testing::noise({7, 4}), scale.exp());
        optimizer.step();
        parallel.forward(testing::noise({7, 4}));
      }
    }
    EXPECT_EQ(spy.from_first, 0);
  }
  EXPECT_GT(spy.from_others, 0);
}

}  // namespace
}  // namespace tutti::dp
