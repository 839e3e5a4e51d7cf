#include "tutti/train/internal/python/operands.h"

#include <ATen/core/jit_type.h>

#include <cmath>
#include <stdexcept>
#include <utility>

#include "tutti/internal/base/require.h"

namespace tutti::train::internal {
namespace {

using base_internal::require;
using Tag = schema::Argument::Tag;

c10::TypePtr without_optional(const c10::TypePtr& type) {
  return type->kind() == c10::TypeKind::OptionalType ? type->containedType(0) : type;
}

void give_type(Operand& operand, const c10::TypePtr& type) {
  operand.type = type;
  if (operand.kind == Operand::Kind::kConstant)
    operand.constant = as_argument(operand.constant, *type);
  if (operand.kind != Operand::Kind::kList || type->kind() == c10::TypeKind::AnyType) return;
  const c10::TypePtr list = without_optional(type);
  require(list->kind() == c10::TypeKind::ListType, "a list is given for ", type->str());
  operand.type = list->containedType(0);
  for (Operand& item : operand.items) give_type(item, operand.type);
}

// Empty for a constant.
std::string name_in(const schema::Argument& argument) {
  const auto name_of = [](const auto& symbol) {
    return symbol.tag() == std::remove_cvref_t<decltype(symbol)>::Tag::AS_NAME
               ? symbol.get_as_name()
               : "";
  };
  if (argument.tag() == Tag::AS_TENSOR) return argument.get_as_tensor().get_name();
  if (argument.tag() == Tag::AS_SYM_INT) return name_of(argument.get_as_sym_int());
  if (argument.tag() == Tag::AS_SYM_FLOAT) return name_of(argument.get_as_sym_float());
  if (argument.tag() == Tag::AS_SYM_BOOL) return name_of(argument.get_as_sym_bool());
  return "";
}

}  // namespace

OperandReader::OperandReader(c10::ScalarType stored_type, std::string stored_device)
    : stored_type_(stored_type), stored_device_(std::move(stored_device)) {}

size_t OperandReader::define(const std::string& name) { return numbers_[name] = count_++; }

void OperandReader::define_input(const schema::Argument& input) { define(name_in(input)); }

std::vector<Step::Result> OperandReader::define_results(
    const std::vector<schema::Argument>& outputs) {
  std::vector<Step::Result> results;
  for (const schema::Argument& output : outputs) {
    Step::Result& result = results.emplace_back();
    if (output.tag() == Tag::AS_TENSORS) {
      result.is_list = true;
      for (const auto& tensor : output.get_as_tensors())
        result.values.push_back(define(tensor.get_name()));
    } else if (const std::string name = name_in(output); !name.empty()) {
      result.values.push_back(define(name));
    }
  }
  return results;
}

Operand OperandReader::named(const std::string& name) const {
  const auto found = numbers_.find(name);
  require(found != numbers_.end(), "the value '", name, "' is used before it is made");
  return {.kind = Operand::Kind::kValue, .value = found->second};
}

template <class T>
Operand OperandReader::item(const T& plain) const {
  return {.constant = plain};
}

template <class T>
Operand OperandReader::item(const std::vector<T>& items) const {
  Operand list{.kind = Operand::Kind::kList};
  for (const T& each : items) list.items.push_back(item(each));
  return list;
}

Operand OperandReader::item(const schema::TensorArgument& tensor) const {
  return named(tensor.get_name());
}

Operand OperandReader::item(const schema::OptionalTensorArgument& tensor) const {
  if (tensor.tag() == schema::OptionalTensorArgument::Tag::AS_NONE) return {};
  return item(tensor.get_as_tensor());
}

Operand OperandReader::item(const schema::SymIntArgument& number) const {
  if (number.tag() == schema::SymIntArgument::Tag::AS_NAME) return named(number.get_as_name());
  return item(number.get_as_int());
}

Operand OperandReader::item(const schema::SymFloatArgument& number) const {
  if (number.tag() == schema::SymFloatArgument::Tag::AS_NAME) return named(number.get_as_name());
  return item(number.get_as_float());
}

Operand OperandReader::item(const schema::SymBoolArgument& flag) const {
  if (flag.tag() == schema::SymBoolArgument::Tag::AS_NAME) return named(flag.get_as_name());
  return item(flag.get_as_bool());
}

Operand OperandReader::item(const schema::F64& number) const {
  const double size = std::abs(number.get());
  const bool is_limit = size == largest_of(stored_type_) || size == largest_of(c10::kFloat);
  return {.kind = is_limit ? Operand::Kind::kLimit : Operand::Kind::kConstant,
          .constant = number.get()};
}

Operand OperandReader::untyped(const schema::Argument& argument) const {
  switch (argument.tag()) {
    case Tag::AS_NONE:
      // A kind that LibTorch's schema lacks has this tag too, and then the getter throws.
      argument.get_as_none();
      return {};
    case Tag::AS_TENSOR:
      return item(argument.get_as_tensor());
    case Tag::AS_TENSORS:
      return item(argument.get_as_tensors());
    case Tag::AS_OPTIONAL_TENSOR:
      return item(argument.get_as_optional_tensor());
    case Tag::AS_OPTIONAL_TENSORS:
      return item(argument.get_as_optional_tensors());
    case Tag::AS_INT:
      return item(argument.get_as_int());
    case Tag::AS_INTS:
      return item(argument.get_as_ints());
    case Tag::AS_INT_LISTS:
      return item(argument.get_as_int_lists());
    case Tag::AS_SYM_INT:
      return item(argument.get_as_sym_int());
    case Tag::AS_SYM_INTS:
      return item(argument.get_as_sym_ints());
    case Tag::AS_FLOAT:
      return item(argument.get_as_float());
    case Tag::AS_FLOATS:
      return item(argument.get_as_floats());
    case Tag::AS_SYM_FLOAT:
      return item(argument.get_as_sym_float());
    case Tag::AS_SYM_FLOATS:
      return item(argument.get_as_sym_floats());
    case Tag::AS_BOOL:
      return item(argument.get_as_bool());
    case Tag::AS_BOOLS:
      return item(argument.get_as_bools());
    case Tag::AS_SYM_BOOL:
      return item(argument.get_as_sym_bool());
    case Tag::AS_SYM_BOOLS:
      return item(argument.get_as_sym_bools());
    case Tag::AS_STRING:
      return item(argument.get_as_string());
    case Tag::AS_STRINGS:
      return item(argument.get_as_strings());
    case Tag::AS_COMPLEX:
      return item(c10::complex<double>(argument.get_as_complex().get_real().get(),
                                       argument.get_as_complex().get_imag().get()));
    case Tag::AS_MEMORY_FORMAT:
      return item(memory_format_of(argument.get_as_memory_format()));
    case Tag::AS_LAYOUT:
      require_strided(argument.get_as_layout());
      return item(c10::kStrided);
    case Tag::AS_SCALAR_TYPE:
      return {.kind = Operand::Kind::kType,
              .constant = scalar_type_of(argument.get_as_scalar_type())};
    case Tag::AS_DEVICE:
      if (argument.get_as_device().get_type() == "cpu" && stored_device_ != "cpu")
        return item(c10::Device(c10::kCPU));
      return {.kind = Operand::Kind::kDevice};
    default:
      throw std::invalid_argument("an argument is an object. Pass only tensors and numbers");
  }
}

Operand OperandReader::read(const schema::Argument& argument, const c10::TypePtr& type) const {
  Operand operand = untyped(argument);
  give_type(operand, type);
  return operand;
}

Operand OperandReader::read(const schema::Argument& argument,
                            const c10::Argument& parameter) const {
  Operand operand = untyped(argument);
  // Python passes one number for int[2].
  const bool is_number = argument.tag() == Tag::AS_INT || argument.tag() == Tag::AS_SYM_INT;
  if (is_number && without_optional(parameter.type())->kind() == c10::TypeKind::ListType) {
    operand = {.kind = Operand::Kind::kList,
               .items = std::vector(parameter.N().value_or(1), operand)};
  }
  give_type(operand, parameter.type());
  return operand;
}

void OperandReader::read_flat(const schema::Argument& argument,
                              std::vector<Operand>& operands) const {
  const Operand operand = untyped(argument);
  if (operand.kind != Operand::Kind::kList) return operands.push_back(operand);
  operands.insert(operands.end(), operand.items.begin(), operand.items.end());
}

}  // namespace tutti::train::internal
