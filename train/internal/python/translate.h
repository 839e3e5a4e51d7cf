#pragma once

#include <c10/core/ScalarType.h>

#include <string>
#include <vector>

#include "tutti/train/internal/python/operators.h"
#include "tutti/train/internal/python/schema.h"
#include "tutti/train/internal/python/steps.h"

namespace tutti::train::internal {

// What translate() is told about a whole program, and what it finds.
struct Translation {
  c10::ScalarType stored_type = c10::kFloat;
  // The type of device that the weights were on. Host tensors beside another stay on the host.
  std::string stored_device = "cpu";

  ModeSigns signs = {};
  // The origin of the first step inside a torch.autograd.Function, if there is one.
  std::string custom_function = {};
};

// Resolves the graph's operators. `written` then tells which of its inputs it changes in place.
// Throws std::invalid_argument, with the Python stack trace, for a node that cannot run.
Block translate(const schema::Graph& graph, Translation& translation, std::vector<bool>& written);

}  // namespace tutti::train::internal
