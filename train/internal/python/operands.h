#pragma once

#include <ATen/core/function_schema.h>

#include <cstddef>
#include <string>
#include <unordered_map>
#include <vector>

#include "tutti/train/internal/python/schema.h"
#include "tutti/train/internal/python/steps.h"

namespace tutti::train::internal {

// Numbers the values of one exported graph, and turns its arguments into operands. It throws
// std::invalid_argument, or std::bad_variant_access for a kind that LibTorch's schema lacks.
class OperandReader {
 public:
  OperandReader(c10::ScalarType stored_type, std::string stored_device);

  size_t count() const { return count_; }
  void define_input(const schema::Argument& input);
  std::vector<Step::Result> define_results(const std::vector<schema::Argument>& outputs);

  Operand read(const schema::Argument& argument, const c10::TypePtr& type) const;
  Operand read(const schema::Argument& argument, const c10::Argument& parameter) const;
  // Appends the argument, or its items if it is a list.
  void read_flat(const schema::Argument& argument, std::vector<Operand>& operands) const;

 private:
  size_t define(const std::string& name);

  // One for each type that the schema has inside an argument.
  Operand item(const schema::TensorArgument& tensor) const;
  Operand item(const schema::OptionalTensorArgument& tensor) const;
  Operand item(const schema::SymIntArgument& number) const;
  Operand item(const schema::SymFloatArgument& number) const;
  Operand item(const schema::SymBoolArgument& flag) const;
  Operand item(const schema::F64& number) const;
  template <class T>
  Operand item(const std::vector<T>& items) const;
  template <class T>
  Operand item(const T& plain) const;

  Operand named(const std::string& name) const;
  Operand untyped(const schema::Argument& argument) const;

  c10::ScalarType stored_type_;
  std::string stored_device_;
  std::unordered_map<std::string, size_t> numbers_;
  size_t count_ = 0;
};

}  // namespace tutti::train::internal
