#pragma once

#include <torch/optim/optimizer.h>

#include <string>

// Compares and copies an optimizer's options without knowing their type. If a type does not
// implement serialize(), these functions see only its learning rate.
namespace tutti::dp::internal {

using torch::optim::OptimizerOptions;

bool is_serializable(const OptimizerOptions& options);

// Equal options give equal texts, such as "eps 1e-08, lr 0.01".
std::string describe_options(const OptimizerOptions& options);

bool same_options(const OptimizerOptions& a, const OptimizerOptions& b);

// Copies in place, so references to `target` stay valid. Both must have one type.
void copy_options(const OptimizerOptions& source, OptimizerOptions& target);

// Gives `target` the fields in which `after` differs from `before`, and keeps its other fields.
// All three must have one type.
void apply_changes(const OptimizerOptions& before, const OptimizerOptions& after,
                   OptimizerOptions& target);

}  // namespace tutti::dp::internal
