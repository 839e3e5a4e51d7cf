#include "tutti/internal/io/module_state.h"

#include <ATen/Functions.h>
#include <c10/core/GradMode.h>
#include <c10/util/StringUtil.h>

#include <algorithm>
#include <map>
#include <stdexcept>

namespace tutti::io {
namespace {

// Between these, a conversion would lose more than digits.
const char* kind_of(const at::Tensor& tensor) {
  if (tensor.is_complex()) return "complex numbers";
  return tensor.is_floating_point() ? "real numbers" : "integers";
}

// Empty if `saved` can become `own`.
std::string misfit_of(const at::Tensor& saved, const at::Tensor& own,
                      const std::function<at::Tensor(const at::Tensor&)>& values_of) {
  if (saved.sizes() != own.sizes())
    return c10::str("has shape ", saved.sizes(), ", not ", own.sizes());
  if (std::string(kind_of(saved)) != kind_of(own))
    return c10::str("holds ", kind_of(saved), ", not ", kind_of(own));
  if (own.layout() != at::kStrided) return "is sparse in the model";
  if (saved.dtype() == own.dtype() || fits_in(values_of(saved), own.scalar_type())) return "";
  return c10::str("has values that are too large for ", own.scalar_type());
}

bool same_values(const at::Tensor& a, const at::Tensor& b) {
  const at::ScalarType wide = a.is_complex() ? at::kComplexDouble : at::kDouble;
  if (a.dtype() == b.dtype() && a.equal(b)) return true;
  return at::allclose(a.to(wide), b.to(wide), 0, 0, /*equal_nan=*/true);
}

// If nothing else sees its memory, a tensor can take over that of the source. This keeps a large
// model from being held twice.
bool can_take_over(const at::Tensor& tensor, const at::Tensor& source) {
  return tensor.is_cpu() && tensor.dtype() == source.dtype() &&
         tensor.strides() == source.strides() && tensor.storage().use_count() == 1 &&
         tensor.storage().resizable() && !tensor.is_inference() && !source.is_inference();
}

}  // namespace

std::vector<std::pair<std::string, at::Tensor>> ordered_state_of(const torch::nn::Module& module) {
  std::vector<std::pair<std::string, at::Tensor>> state;
  for (const auto& tensors : {module.named_parameters(), module.named_buffers()}) {
    for (const auto& item : tensors) {
      if (item.value().defined()) state.emplace_back(item.key(), item.value());
    }
  }
  return state;
}

NamedTensors state_of(const torch::nn::Module& module) {
  const auto state = ordered_state_of(module);
  return {state.begin(), state.end()};
}

bool fits_in(const at::Tensor& tensor, at::ScalarType type) {
  const bool is_integer = at::isIntegralType(type, /*includeBool=*/true);
  const at::ScalarType wide = at::isComplexType(type) ? at::kComplexDouble : at::kDouble;
  return std::ranges::all_of(pieces_of(tensor.detach()), [&](const at::Tensor& piece) {
    const at::Tensor before = piece.cpu().to(wide), after = piece.cpu().to(type).to(wide);
    return is_integer ? after.equal(before) : after.isfinite().equal(before.isfinite());
  });
}

Identity identity_of(const at::Tensor& tensor) {
  if (tensor.layout() != at::kStrided)
    return {tensor.unsafeGetTensorImpl(), 0, tensor.scalar_type(), {}, {}};
  return {tensor.storage().unsafeGetStorageImpl(), tensor.storage_offset(), tensor.scalar_type(),
          tensor.sizes().vec(), tensor.strides().vec()};
}

void check_fit(const NamedTensors& saved, const NamedTensors& state,
               const std::filesystem::path& origin,
               const std::function<at::Tensor(const at::Tensor&)>& values_of) {
  std::vector<std::string> faults;
  const auto fault = [&](const std::string& name, const std::string& text) {
    faults.push_back("'" + name + "' " + text);
  };
  std::map<Identity, std::string> sources;
  for (const auto& [name, tensor] : state) {
    const auto found = saved.find(name);
    if (found == saved.end()) continue;
    const auto [first, is_new] = sources.emplace(identity_of(tensor), name);
    const at::Tensor& other = saved.at(first->second);
    if (const std::string misfit = misfit_of(found->second, tensor, values_of); !misfit.empty()) {
      fault(name, misfit);
    } else if (!is_new && other.sizes() == tensor.sizes() &&
               !same_values(values_of(other), values_of(found->second))) {
      fault(name, "differs from '" + first->second + "', to which the model ties it");
    }
  }
  for (const auto& [name, tensor] : state) {
    if (!sources.contains(identity_of(tensor))) fault(name, "is missing");
  }
  for (const auto& [name, tensor] : saved) {
    if (!state.contains(name)) fault(name, "is not part of it");
  }
  if (faults.empty()) return;
  throw std::runtime_error(origin.string() + " does not fit the model:" +
                           (faults.size() == 1 ? " " : "\n  ") + c10::Join("\n  ", faults));
}

void restore(NamedTensors saved, const NamedTensors& state, const std::filesystem::path& origin) {
  check_fit(saved, state, origin);
  const c10::AutoGradMode no_grad(false);
  for (const auto& [name, tensor] : state) {
    const auto source = saved.extract(name);
    if (!source) continue;
    if (can_take_over(tensor, source.mapped())) {
      tensor.set_data(source.mapped());
      tensor.unsafeGetTensorImpl()->bump_version();
    } else {
      tensor.copy_(source.mapped());
    }
  }
}

}  // namespace tutti::io
