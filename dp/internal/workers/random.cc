#include "tutti/dp/internal/workers/random.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <array>

#include "tutti/dp/internal/workers/context.h"
#include "tutti/internal/base/seeds.h"

namespace tutti::dp::internal {
namespace {

std::optional<size_t> generator_argument(const c10::FunctionSchema& schema) {
  const auto index = schema.argumentIndexWithName("generator");
  return index ? std::optional<size_t>(*index) : std::nullopt;
}

c10::Device device_of(c10::ArrayRef<c10::IValue> arguments) {
  for (const auto& argument : arguments) {
    if (argument.isDevice()) return argument.toDevice();
  }
  for (const auto& argument : arguments) {
    if (argument.isTensor() && argument.toTensor().defined()) return argument.toTensor().device();
  }
  return c10::kCPU;
}

// Attention and RNN kernels count as random even with their dropout off.
bool has_dropout_off(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto& name = schema.arguments()[i].name();
    if ((name == "dropout" || name == "dropout_p") && arguments[i].isDouble() &&
        arguments[i].toDouble() == 0) {
      return true;
    }
    if (name == "train" && arguments[i].isBool() && !arguments[i].toBool()) return true;
  }
  return false;
}

void copy_state(const at::Tensor& state, at::Generator to) {
  const std::lock_guard lock(to.mutex());
  to.set_state(state);
}

// Fused kernels take no generator, so the device's default one borrows our state for one launch.
void call_on_borrowed_state(const at::Generator& own, const std::function<void()>& call) {
  static std::array<std::mutex, 16> mutexes;
  const std::lock_guard lock(mutexes[static_cast<size_t>(own.device().index()) % mutexes.size()]);
  const c10::impl::ExcludeDispatchKeyGuard once(kInterceptKey);
  const auto shared = at::globalContext().defaultGenerator(own.device());
  const auto before = shared.get_state();
  copy_state(own.get_state(), shared);
  const auto restore = c10::make_scope_exit([&] { copy_state(before, shared); });
  call();
  copy_state(shared.get_state(), own);
}

void draw_from_stream(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                      torch::jit::Stack* stack) {
  const auto call = [&] {
    op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kInterceptKey),
                       stack);
  };
  const auto& schema = op.schema();
  const size_t count = schema.arguments().size();
  const auto arguments = torch::jit::last(*stack, count);
  auto device = device_of(arguments);
  const ReplicaContext* context = ReplicaContext::current();
  RandomStream* stream = context ? context->random : nullptr;
  if (!stream || device.is_meta()) return call();
  if (!device.is_cpu() && !device.has_index()) {
    device = c10::impl::VirtualGuardImpl(device.type()).getDevice();
  }

  if (const auto index = generator_argument(schema)) {
    auto& generator = torch::jit::peek(*stack, *index, count);
    if (generator.isNone() || !generator.toGenerator().defined()) {
      generator = stream->generator(device);
    }
  } else if (!device.is_cpu() && !has_dropout_off(schema, arguments)) {
    return call_on_borrowed_state(stream->generator(device), call);
  }
  // On the CPU, the others are built from operators that take a generator.
  call();
}

}  // namespace

uint64_t CallSeed::get() {
  const std::lock_guard lock(mutex_);
  if (!seed_) {
    auto generator = at::detail::getDefaultCPUGenerator();
    const std::lock_guard drawing(generator.mutex());
    seed_ = generator.get<at::CPUGeneratorImpl>()->random64();
  }
  return *seed_;
}

// Not inline: the linker keeps this file, and so its registrations, only if something here is used.
RandomStream::RandomStream(CallSeed& seed, uint64_t id) : seed_(seed), id_(id) {}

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

TORCH_LIBRARY_IMPL(_, DeferredInit, library) {
  library.fallback(torch::CppFunction::makeFallthrough());
}

// Found by their tags, so that operators of later LibTorch versions are covered too.
TORCH_LIBRARY_IMPL(aten, DeferredInit, library) {
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const auto& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (!op || name.getNamespace() != "aten" ||
        op->hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd)) {
      continue;
    }
    // A backward kernel replays the seed of its forward.
    const bool seeded = op->hasTag(at::Tag::nondeterministic_seeded) &&
                        name.name.find("backward") == std::string::npos;
    if (seeded || generator_argument(op->schema())) {
      library.impl(c10::toString(name).c_str(),
                   torch::CppFunction::makeFromBoxedFunction<&draw_from_stream>());
    }
  }
}

}  // namespace tutti::dp::internal
