#include "tutti/internal/values/visitor.h"

#include <ATen/core/jit_type.h>

#include <array>
#include <charconv>
#include <stdexcept>

namespace tutti::values_internal {
namespace {

c10::IValue walk_child(Visitor& visitor, const std::string& name, const c10::IValue& value) {
  const Visitor::Step step(visitor, "[" + name + "]");
  return walk_ivalue(visitor, value);
}

}  // namespace

std::string Visitor::path() const {
  std::string text;
  for (const auto& step : steps_) text += step;
  return text;
}

c10::IValue walk_ivalue(Visitor& visitor, const c10::IValue& value) {
  if (value.isTensor()) return visitor.tensor(value.toTensor());
  if (value.isTuple()) {
    const auto& tuple = value.toTupleRef();
    visitor.note([&] { return "a tuple of " + std::to_string(tuple.size()); });
    std::vector<c10::IValue> items;
    for (const auto& item : tuple.elements()) {
      items.push_back(walk_child(visitor, std::to_string(items.size()), item));
    }
    if (!tuple.type()->name()) return c10::ivalue::Tuple::create(std::move(items));
    return c10::ivalue::Tuple::createNamed(std::move(items), tuple.type());
  }
  if (value.isList()) {
    auto list = value.toList().copy();
    visitor.note([&] { return std::to_string(list.size()) + " items"; });
    for (size_t i = 0; i < list.size(); ++i) {
      list.set(i, walk_child(visitor, std::to_string(i), list.get(i)));
    }
    return list;
  }
  if (value.isGenericDict()) {
    auto dict = value.toGenericDict().copy();
    visitor.note([&] { return std::to_string(dict.size()) + " keys"; });
    for (const auto& entry : dict) {
      entry.setValue(walk_child(visitor, c10::str(entry.key()), entry.value()));
    }
    return dict;
  }
  if (value.isObject()) {
    throw std::invalid_argument(visitor.path() +
                                " is a TorchScript object, which might hide "
                                "tensors; use a tuple, a list or a dict");
  }
  if (value.isInt() || value.isDouble()) visitor.see_number();
  visitor.note([&] { return c10::str(value); });
  return value;
}

std::string number_text(double value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

}  // namespace tutti::values_internal
