#include "tutti/dp/internal/workers/random.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>

#include "tutti/dp/internal/workers/context.h"
#include "tutti/dp/internal/workers/rehearsal.h"
#include "tutti/internal/base/seeds.h"

namespace tutti::dp::internal {
namespace {

thread_local ThreadStream* thread_stream = nullptr;

}  // namespace

CallSeed::CallSeed() {
  if (const Rehearsal* rehearsal = Rehearsal::current()) seed_ = rehearsal->seed();
}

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

RandomStream::RandomStream(CallSeed& seed, uint64_t id)
    : RandomStream([this, &seed, id](c10::Device /*device*/) {
        using base_internal::mix_seed;
        return mix_seed(mix_seed(seed.get() + generators_.size() + 1) + id);
      }) {}

at::Generator RandomStream::generator(c10::Device device) {
  if (const auto found = generators_.find(device); found != generators_.end()) return found->second;
  auto generator = device.is_cpu() ? at::detail::createCPUGenerator()
                                   : at::globalContext()
                                         .getAcceleratorHooksInterface(device.type())
                                         .getNewGenerator(device.index());
  generator.set_current_seed(seeds_(device));
  return generators_[device] = generator;
}

ThreadStream::ThreadStream(Seeds seeds)
    : RandomStream(std::move(seeds)), outer_(std::exchange(thread_stream, this)) {}
ThreadStream::~ThreadStream() { thread_stream = outer_; }

at::Generator current_generator(c10::Device device, const at::Generator& given) {
  if (given.defined() && !Rehearsal::current()) return given;
  if (thread_stream) return thread_stream->generator(device);
  const ReplicaContext* context = ReplicaContext::current();
  return context && context->random ? context->random->generator(device)
                                    : at::globalContext().defaultGenerator(device);
}

}  // namespace tutti::dp::internal
