#include "tutti/device/internal/sim/generator.h"

#include <ATen/CPUGeneratorImpl.h>

#include <mutex>
#include <utility>
#include <vector>

#include "tutti/device/internal/sim/scheduler.h"

namespace tutti::device::sim::internal {
namespace {

// Kernels lock the inner generator and callers the outer one, so each method locks the inner too.
class SimGenerator final : public c10::GeneratorImpl {
 public:
  SimGenerator(c10::Device device, const at::Generator& host)
      : GeneratorImpl(device, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)),
        host_(host.getIntrusivePtr()) {}

  at::Generator host() const { return at::Generator(host_); }

  void set_current_seed(uint64_t seed) override {
    const std::scoped_lock lock(host_->mutex_);
    host_->set_current_seed(seed);
  }

  uint64_t current_seed() const override {
    const std::scoped_lock lock(host_->mutex_);
    return host_->current_seed();
  }

  uint64_t seed() override {
    const std::scoped_lock lock(host_->mutex_);
    return host_->seed();
  }

  void set_state(const c10::TensorImpl& state) override {
    const std::scoped_lock lock(host_->mutex_);
    host_->set_state(state);
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const std::scoped_lock lock(host_->mutex_);
    return host_->get_state();
  }

  void set_offset(uint64_t offset) override { host_->set_offset(offset); }
  uint64_t get_offset() const override { return host_->get_offset(); }

 private:
  SimGenerator* clone_impl() const override {
    const std::scoped_lock lock(host_->mutex_);
    return new SimGenerator(device_, host().clone());
  }

  c10::intrusive_ptr<c10::GeneratorImpl> host_;
};

}  // namespace

at::Generator new_generator(c10::Device device) {
  return at::make_generator<SimGenerator>(c10::Device(kSim, index_of(device)),
                                          at::detail::createCPUGenerator());
}

const at::Generator& default_generator(c10::Device device) {
  static const auto* const generators = [] {
    // A torch::manual_seed from before the devices were selected has reached only the CPU.
    at::Generator cpu = at::detail::getDefaultCPUGenerator();
    const std::scoped_lock lock(cpu.mutex());
    auto* all = new std::vector<at::Generator>;
    for (c10::DeviceIndex index = 0; index < kDeviceCount; ++index) {
      all->push_back(new_generator({kSim, index}));
      all->back().set_current_seed(cpu.current_seed());
    }
    return all;
  }();
  return (*generators)[index_of(device)];
}

at::Generator host_generator(const at::Generator& generator) {
  const auto* simulated = dynamic_cast<const SimGenerator*>(generator.unsafeGetGeneratorImpl());
  TORCH_CHECK(simulated, "Expected a 'sim' device type for generator but found '",
              generator.device().type(), "'");
  return simulated->host();
}

}  // namespace tutti::device::sim::internal
