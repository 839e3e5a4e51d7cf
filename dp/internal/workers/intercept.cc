#include "tutti/dp/internal/workers/intercept.h"

#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <mutex>

#include "tutti/dp/internal/workers/context.h"
#include "tutti/dp/internal/workers/indices.h"
#include "tutti/dp/internal/workers/random.h"
#include "tutti/dp/internal/workers/recurrent.h"
#include "tutti/dp/internal/workers/refusal.h"
#include "tutti/dp/internal/workers/rehearsal.h"
#include "tutti/dp/internal/workers/tape.h"
#include "tutti/internal/base/key_claim.h"

namespace tutti::dp::internal {
namespace {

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
  const auto shared = at::globalContext().defaultGenerator(own.device());
  if (own == shared) return call();
  static std::array<std::mutex, 16> mutexes;
  const std::lock_guard lock(mutexes[static_cast<size_t>(own.device().index()) % mutexes.size()]);
  const c10::impl::ExcludeDispatchKeyGuard once(kInterceptKey);
  const auto before = shared.get_state();
  copy_state(own.get_state(), shared);
  const auto restore = c10::make_scope_exit([&] { copy_state(before, shared); });
  call();
  copy_state(shared.get_state(), own);
}

void call_on(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kInterceptKey),
                     stack);
}

at::Generator generator_in(const c10::IValue& argument) {
  return argument.isNone() ? at::Generator() : argument.toGenerator();
}

// Users write their own activation checkpoints: an autograd Function that runs a block without a
// graph, and again in backward, where it cannot repeat a replica's draws. A hook or a gradient's
// formula runs without grad mode, and such a recomputation with it.
void check_draw() {
  const auto* context = ReplicaContext::current();
  if (!context || !context->random || !context->is_in_backward() || !c10::GradMode::is_enabled())
    return;
  throw Refusal("a block that is recomputed by hand",
                "a block that is recomputed in the backward pass would draw other random numbers "
                "than in forward, since a replica does not use the default generator. Use "
                "dp::checkpoint (tutti/dp/checkpoint.h) for it");
}

// `given` is the operator's own argument, and may be undefined.
at::Generator choose_generator(c10::Device device, const at::Generator& given) {
  if (!given.defined()) check_draw();
  Tape* tape = Tape::current();
  return tape ? tape->generator(device, given) : current_generator(device, given);
}

void draw_from_stream(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                      torch::jit::Stack* stack) {
  const auto call = [&] { call_on(op, keys, stack); };
  const auto& schema = op.schema();
  const size_t count = schema.arguments().size();
  const auto arguments = torch::jit::last(*stack, count);
  auto device = device_of(arguments);
  if (device.is_meta()) return call();
  if (!device.is_cpu() && !device.has_index()) {
    device = c10::impl::VirtualGuardImpl(device.type()).getDevice();
  }

  if (const auto index = schema.argumentIndexWithName("generator")) {
    auto& generator = torch::jit::peek(*stack, *index, count);
    generator = choose_generator(device, generator_in(generator));
  } else if (!device.is_cpu() && !has_dropout_off(schema, arguments)) {
    return call_on_borrowed_state(choose_generator(device, {}), call);
  }
  // On the CPU, the others are built from operators that take a generator.
  call();
}

void draw(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  Rehearsal* rehearsal = Rehearsal::current();
  if (!rehearsal) return draw_from_stream(op, keys, stack);
  rehearsal->draw(op, *stack, [&] { draw_from_stream(op, keys, stack); });
}

// bernoulli_, whose generator is its last argument and whose result is its first.
void draw_mask(Tape& tape, const c10::OperatorHandle& op, c10::DispatchKeySet keys,
               torch::jit::Stack* stack) {
  const size_t count = op.schema().arguments().size();
  const size_t first = stack->size() - count;
  const at::Tensor mask = (*stack)[first].toTensor();
  const auto generator = choose_generator(c10::kCPU, generator_in(stack->back()));
  stack->back() = generator;
  tape.draw_mask(mask, generator, [&] { call_on(op, keys, stack); });
  stack->resize(first);
  stack->emplace_back(mask);
}

void look_up(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  if (Rehearsal::current() && takes_indices(op.schema())) try_indices_on_host(op, *stack);
  call_on(op, keys, stack);
}

bool is_written(const c10::Argument& argument) {
  return argument.alias_info() && argument.alias_info()->isWrite();
}

template <bool kDraws>
void write(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const ReplicaContext* context = ReplicaContext::current();
  // Below autograd, a kernel is only filling its own result.
  Tape* tape = keys.has_any(c10::autograd_dispatch_keyset) ? Tape::current() : nullptr;
  const auto report = [&](const at::Tensor& target) {
    if (!target.defined() || !target.has_storage()) return;
    for (size_t i = 0; context && i < context->watchers.size(); ++i)
      context->watchers[i]->before_write(target, op.operator_name().name);
    if (tape) tape->before_write(target, /*reads=*/!kDraws);
  };
  const auto& arguments = op.schema().arguments();
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!is_written(arguments[i])) continue;
    const auto& value = torch::jit::peek(*stack, i, arguments.size());
    if (value.isTensor()) {
      report(value.toTensor());
    } else if (value.isTensorList()) {
      for (const auto& target : value.toTensorVector()) report(target);
    }
  }
  if (kDraws && tape && !Rehearsal::current() && op.operator_name().name == "aten::bernoulli_" &&
      PackedMask::can_hold(torch::jit::peek(*stack, 0, arguments.size()).toTensor())) {
    return draw_mask(*tape, op, keys, stack);
  }
  kDraws ? draw(op, keys, stack) : look_up(op, keys, stack);
}

void recur(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  run_recurrent(op.schema(), *stack, [&](torch::jit::Stack& own) { call_on(op, keys, &own); });
}

// A backward kernel replays the seed of its forward.
bool is_random(const c10::OperatorHandle& op) {
  return op.schema().argumentIndexWithName("generator") ||
         (op.hasTag(at::Tag::nondeterministic_seeded) &&
          op.schema().name().find("backward") == std::string::npos);
}

bool writes_values(const c10::OperatorHandle& op) {
  const auto& schema = op.schema();
  const auto& arguments = schema.arguments();
  // The many out= forms that LibTorch generates end in copy_, so the start need not pay for them.
  if (std::ranges::any_of(arguments, &c10::Argument::is_out)) return !op.hasTag(at::Tag::generated);
  return !arguments.empty() && is_written(arguments[0]) && schema.name().ends_with('_') &&
         !op.hasTag(at::Tag::inplace_view) && schema.name().find("resize") == std::string::npos;
}

// Found by their schemas and tags, so that operators of later LibTorch versions are covered too.
void add_interceptors(torch::Library& library) {
  using torch::CppFunction;
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const auto& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (!op || name.getNamespace() != "aten" ||
        op->hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd)) {
      continue;
    }
    if (writes_values(*op)) {
      library.impl(c10::toString(name).c_str(),
                   is_random(*op) ? CppFunction::makeFromBoxedFunction<&write<true>>()
                                  : CppFunction::makeFromBoxedFunction<&write<false>>());
    } else if (is_random(*op)) {
      library.impl(c10::toString(name).c_str(), CppFunction::makeFromBoxedFunction<&draw>());
    } else if (takes_indices(op->schema())) {
      library.impl(c10::toString(name).c_str(), CppFunction::makeFromBoxedFunction<&look_up>());
    }
  }
  for (const char* name : {"lstm", "gru", "rnn_tanh", "rnn_relu"}) {
    for (const char* overload : {".input", ".data"})
      library.impl(c10::str(name, overload).c_str(), CppFunction::makeFromBoxedFunction<&recur>());
  }
}

// At the start, since no other thread is in the dispatcher then.
[[maybe_unused]] const auto& claimed_at_start = intercept_claim();

}  // namespace

base_internal::KeyClaim& intercept_claim() {
  static base_internal::KeyClaim claim(
      kInterceptKey, "intercept random operators, in-place operators and BatchNorm",
      add_interceptors, torch::CppFunction::makeFallthrough());
  return claim;
}

Interception::Interception() : guard_(kInterceptKey) {
  [[maybe_unused]] static const bool checked = (check(), true);
}

void Interception::check() { intercept_claim().check(); }

}  // namespace tutti::dp::internal
