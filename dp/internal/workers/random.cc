#include "tutti/dp/internal/workers/random.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>

#include "tutti/dp/internal/workers/context.h"
#include "tutti/internal/base/seeds.h"

namespace tutti::dp::internal {

uint64_t CallSeed::get() {
  const std::lock_guard lock(mutex_);
  if (!seed_) {
    auto generator = at::detail::getDefaultCPUGenerator();
    const std::lock_guard drawing(generator.mutex());
    seed_ = generator.get<at::CPUGeneratorImpl>()->random64();
  }
  return replacement_.value_or(*seed_);
}

uint64_t CallSeed::peek() {
  auto generator = at::detail::getDefaultCPUGenerator();
  const std::lock_guard drawing(generator.mutex());
  return generator.clone().get<at::CPUGeneratorImpl>()->random64();
}

at::Generator RandomStream::generator(c10::Device device) {
  auto& generator = generators_[device];
  if (!generator.defined()) {
    generator = device.is_cpu() ? at::detail::createCPUGenerator()
                                : at::globalContext()
                                      .getAcceleratorHooksInterface(device.type())
                                      .getNewGenerator(device.index());
    generator.set_current_seed(
        base_internal::mix_seed(base_internal::mix_seed(seed_.get() + generators_.size()) + id_));
  }
  return generator;
}

at::Generator current_generator(c10::Device device, const at::Generator& given) {
  if (given.defined()) return given;
  const ReplicaContext* context = ReplicaContext::current();
  return context && context->random ? context->random->generator(device)
                                    : at::globalContext().defaultGenerator(device);
}

}  // namespace tutti::dp::internal
