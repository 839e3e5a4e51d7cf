#include "tutti/train/internal/python/operators.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <array>
#include <initializer_list>
#include <string_view>

namespace tutti::train::internal {
namespace {

// A path or a process group comes as a string or as an object.
bool may_name_a_resource(const c10::TypePtr& type) {
  return type->kind() == c10::TypeKind::StringType || type->kind() == c10::TypeKind::ClassType ||
         std::ranges::any_of(type->containedTypes(), may_name_a_resource);
}

bool is_random(const c10::FunctionSchema& schema) {
  const auto handle = c10::Dispatcher::singleton().findSchema(schema.operator_name());
  return handle && handle->hasTag(at::Tag::nondeterministic_seeded);
}

}  // namespace

bool is_harmless(const c10::FunctionSchema& schema) {
  constexpr std::array<std::string_view, 4> kRefused = {
      "aten::from_file", "aten::save", "aten::_reshape_alias", "aten::_reshape_alias_copy"};
  const std::string& name = schema.name();
  if (name.starts_with("aten::") || name.starts_with("prim::"))
    return std::ranges::find(kRefused, name) == kRefused.end();
  return std::ranges::none_of(schema.arguments(), may_name_a_resource, &c10::Argument::type);
}

void ModeSigns::see(const c10::FunctionSchema& schema,
                    const std::function<std::optional<c10::IValue>(size_t)>& constant) {
  const auto argument = [&](std::initializer_list<const char*> names) {
    for (const char* name : names) {
      if (const auto place = schema.argumentIndexWithName(name)) return constant(*place);
    }
    return std::optional<c10::IValue>();
  };
  const auto rate = argument({"p", "dropout", "dropout_p"});
  const auto statistics = argument({"running_mean"});
  if ((rate && rate->isDouble() && rate->toDouble() == 0) || (statistics && statistics->isNone()))
    return;
  const auto note = [&](std::string& sign) {
    if (sign.empty()) sign = schema.name();
  };
  if (const auto flag = argument({"train", "training", "use_input_stats"});
      flag && flag->isBool()) {
    note(flag->toBool() ? training_ : evaluation_);
  } else if (is_random(schema)) {
    note(rate || schema.name().starts_with("aten::bernoulli") ? training_ : random_);
  }
}

// A model in training may have frozen layers, and one in evaluation may still sample.
std::optional<Mode> ModeSigns::mode() const {
  if (!training_.empty()) return Mode{true, training_};
  if (!evaluation_.empty()) return Mode{false, evaluation_};
  if (!random_.empty()) return Mode{true, random_};
  return std::nullopt;
}

}  // namespace tutti::train::internal
