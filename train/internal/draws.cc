#include "tutti/train/internal/draws.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <stdexcept>
#include <utility>

namespace tutti::train::internal {
namespace {

// LibTorch leaves this key to modes, and asks it before the key at which dp serves its replicas.
constexpr auto kDrawsKey = c10::DispatchKey::TESTING_ONLY_GenericMode;

thread_local const Draws* current_draws = nullptr;

void give_generator(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                    torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const auto place = schema.argumentIndexWithName("generator");
  // A thread may have inherited the key alone.
  if (place && current_draws != nullptr) {
    c10::IValue& given = torch::jit::peek(*stack, *place, schema.arguments().size());
    if (given.isNone() || !given.toGenerator().defined()) given = current_draws->generator();
  }
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kDrawsKey), stack);
}

}  // namespace

TORCH_LIBRARY_IMPL(_, TESTING_ONLY_GenericMode, library) {
  library.fallback(torch::CppFunction::makeFallthrough());
}

// On the CPU, every other random operator is built from these.
TORCH_LIBRARY_IMPL(aten, TESTING_ONLY_GenericMode, library) {
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const auto& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (!op || name.getNamespace() != "aten" || !op->schema().argumentIndexWithName("generator"))
      continue;
    library.impl(c10::toString(name).c_str(),
                 torch::CppFunction::makeFromBoxedFunction<&give_generator>());
  }
}

Draws::Draws(std::optional<uint64_t> seed)
    : seed_(seed), outer_(std::exchange(current_draws, this)), intercepted_(kDrawsKey) {}

Draws::~Draws() { current_draws = outer_; }

at::Generator Draws::generator() const {
  if (!seed_) {
    throw std::logic_error(
        "a train::Prefetcher's function drew from LibTorch's default generator, so the run would "
        "depend on the threads' timing. Pass the operator an at::Generator with a seed for this "
        "batch, or use train::load_batches");
  }
  if (!generator_.defined()) generator_ = at::detail::createCPUGenerator(*seed_);
  return generator_;
}

}  // namespace tutti::train::internal
