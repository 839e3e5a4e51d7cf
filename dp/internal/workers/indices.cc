#include "tutti/dp/internal/workers/indices.h"

#include <ATen/Functions.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <array>
#include <optional>

#include "tutti/dp/internal/workers/intercept.h"

namespace tutti::dp::internal {
namespace {

bool holds_indices(const c10::Argument& argument) {
  const std::string& name = argument.name();
  return name == "index" || name == "indices" || name == "target" || name == "offsets";
}

bool is_on_accelerator(const c10::IValue& value) {
  if (!value.isTensor() || !value.toTensor().defined()) return false;
  const at::Tensor& tensor = value.toTensor();
  return !tensor.is_cpu() && !tensor.is_meta() && !tensor.is_nested() &&
         tensor.layout() == at::kStrided;
}

// Only the indices need their values.
c10::IValue on_host(const c10::IValue& value, bool is_index) {
  if (value.isOptionalTensorList()) {
    c10::List<std::optional<at::Tensor>> list;
    for (const c10::IValue& item : value.toListRef())
      list.push_back(on_host(item, is_index).toOptional<at::Tensor>());
    return list;
  }
  if (!value.isTensor() || !value.toTensor().defined()) return value;
  const at::Tensor& tensor = value.toTensor();
  return is_index ? tensor.detach().cpu() : at::empty(tensor.sizes(), tensor.scalar_type());
}

}  // namespace

bool takes_indices(const c10::FunctionSchema& schema) {
  constexpr std::array kStarts = {"aten::index",          "aten::_index",
                                  "aten::gather",         "aten::scatter",
                                  "aten::take",           "aten::put",
                                  "aten::nll_loss",       "aten::embedding",
                                  "aten::_embedding_bag", "aten::multi_margin_loss"};
  const std::string& name = schema.name();
  return std::ranges::any_of(kStarts, [&](const char* start) { return name.starts_with(start); }) &&
         name.find("backward") == std::string::npos &&
         std::ranges::any_of(schema.arguments(), holds_indices);
}

void try_indices_on_host(const c10::OperatorHandle& op, const torch::jit::Stack& stack) {
  const auto& arguments = op.schema().arguments();
  const auto values = torch::jit::last(stack, arguments.size());
  if (std::ranges::none_of(values, is_on_accelerator)) return;
  const c10::impl::ExcludeDispatchKeyGuard unseen(kInterceptKey);
  const at::DisableRecordFunctionGuard unheard;
  torch::jit::Stack copy;
  for (size_t i = 0; i < values.size(); ++i)
    copy.push_back(on_host(values[i], holds_indices(arguments[i])));
  op.callBoxed(copy);
}

}  // namespace tutti::dp::internal
