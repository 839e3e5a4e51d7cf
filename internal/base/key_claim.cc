#include "tutti/internal/base/key_claim.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/Exception.h>

#include <stdexcept>
#include <unordered_map>

namespace tutti::base_internal {
struct KernelAccess;
}  // namespace tutti::base_internal

// LibTorch tells no one of a replaced kernel, and its public ways to ask print the whole operator
// or keep memory. The friends of OperatorHandle see the kernel, whose address lasts as long as it
// does.
template <>
class c10::TypedOperatorHandle<tutti::base_internal::KernelAccess> {
 public:
  static const void* active(const OperatorHandle& op, DispatchKey key) {
    return op.hasKernelForDispatchKey(key) ? &op.operatorDef_->op.kernelForDispatchKey(key)
                                           : nullptr;
  }
};

namespace tutti::base_internal {
namespace {

constexpr auto& active_kernel = c10::TypedOperatorHandle<KernelAccess>::active;

// LibTorch warns of each kernel that replaces another.
class IgnoredWarnings final : public c10::WarningHandler {
 public:
  void process(const c10::Warning& /*warning*/) override {}
};

std::unordered_map<c10::OperatorHandle, const void*> kernels_under(c10::DispatchKey key) {
  auto& dispatcher = c10::Dispatcher::singleton();
  std::unordered_map<c10::OperatorHandle, const void*> kernels;
  for (const c10::OperatorName& name : dispatcher.getRegistrationsForDispatchKey(key)) {
    if (const auto op = dispatcher.findOp(name)) kernels.emplace(*op, active_kernel(*op, key));
  }
  return kernels;
}

// What follows `start` in `text`, up to `end`.
std::string text_between(const std::string& text, const std::string& start, const char* end) {
  const size_t found = text.find(start);
  if (found == std::string::npos) return "";
  const size_t first = found + start.size();
  return text.substr(first, text.find(end, first) - first);
}

// "registered at <file>:<line>", of the kernel in use or of the one that it hides.
std::string origin_of(const c10::OperatorHandle& op, c10::DispatchKey key, bool hidden) {
  return text_between(op.dumpState(), c10::str("\n", key, hidden ? " (inactive): " : ": "), " :: ");
}

std::string rival_kernel(const c10::OperatorHandle& op, const std::string& origin) {
  return c10::str("a kernel for ", op.operator_name(), ", ", origin);
}

std::string need_of(c10::DispatchKey key, const std::string& purpose) {
  return c10::str("Tutti needs LibTorch's dispatch key ", key, " to ", purpose);
}

}  // namespace

KeyClaim::KeyClaim(c10::DispatchKey key, std::string purpose, const Kernels& kernels,
                   std::optional<torch::CppFunction> fallback)
    : key_(key),
      purpose_(std::move(purpose)),
      aten_(torch::Library::IMPL, "aten", key, __FILE__, __LINE__),
      others_(torch::Library::IMPL, "_", key, __FILE__, __LINE__) {
  try {
    if (fallback) others_.fallback(std::move(*fallback).debug("(" + need_of(key, purpose_) + ")"));
  } catch (const c10::Error& error) {
    step_back("a fallback, " + text_between(error.msg(), "previous registration ", ", new reg"));
  }
  add(kernels);
}

void KeyClaim::add(const Kernels& kernels) {
  if (rival_ || !kernels) return;
  const auto before = kernels_under(key_);
  IgnoredWarnings ignored;
  const c10::WarningUtils::WarningHandlerGuard quiet(&ignored);
  kernels(aten_);
  for (const auto& [op, kernel] : kernels_under(key_)) {
    if (const auto old = before.find(op); old != before.end()) {
      if (old->second == kernel) continue;
      // Some builds of LibTorch strip the origins.
      const std::string origin = origin_of(op, key_, /*hidden=*/true);
      if (!origin.empty() && origin.find("aten/src/ATen/") == std::string::npos)
        return step_back(rival_kernel(op, origin));
    }
    kernels_.emplace_back(op, kernel);
  }
}

void KeyClaim::step_back(std::string rival) {
  rival_ = std::move(rival);
  kernels_.clear();
  aten_.reset();
  others_.reset();
}

void KeyClaim::check() const {
  if (rival_) throw_key_taken(key_, purpose_, *rival_);
  for (const auto& [op, kernel] : kernels_) {
    if (active_kernel(op, key_) != kernel)
      throw_key_taken(key_, purpose_, rival_kernel(op, origin_of(op, key_, /*hidden=*/false)));
  }
}

void throw_key_taken(c10::DispatchKey key, const std::string& purpose, const std::string& rival) {
  throw std::runtime_error(need_of(key, purpose) + ", but something else has taken it: " + rival +
                           ". Leave that library out of this process");
}

}  // namespace tutti::base_internal
