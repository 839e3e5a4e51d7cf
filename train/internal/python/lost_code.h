#pragma once

#include <string>
#include <vector>

#include "tutti/train/internal/python/schema.h"

// Finds, by the traces that they leave, the parts of a model that its export has lost.
namespace tutti::train::internal {

// Empty if the node has none.
std::string metadata_of(const schema::Node& node, const char* key);

// Export records the forward of a torch.autograd.Function like any code, and drops its backward.
bool is_in_custom_function(const schema::Node& node);

// Inputs that had one tensor as their example become one. Throws std::invalid_argument if an unused
// input looks like that. `is_used` is by input.
void check_inputs_are_apart(const schema::Graph& graph, const std::vector<bool>& is_used);

}  // namespace tutti::train::internal
