#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <cstddef>
#include <functional>
#include <optional>
#include <string>

#include "tutti/train/internal/python/graph.h"

// What a graph's operators tell about it, in either kind of file.
namespace tutti::train::internal {

// False if the operator might reach files, other processes or memory that is not its tensors'.
bool is_harmless(const c10::FunctionSchema& schema);

// Finds the training mode that a graph was recorded in.
class ModeSigns {
 public:
  // `constant` gives an argument's value by its place, unless that is known only at run time.
  void see(const c10::FunctionSchema& schema,
           const std::function<std::optional<c10::IValue>(size_t)>& constant);
  // Unset if the graph serves both modes.
  std::optional<Mode> mode() const;

 private:
  // The first operator of each kind.
  std::string training_, evaluation_, random_;
};

}  // namespace tutti::train::internal
