#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

// A bad index ends a GPU's context, and no handler can bring that back. A trial can cause one in a
// valid program, since an argument may hold the numbers of rows that the trial leaves out.
namespace tutti::dp::internal {

bool takes_indices(const c10::FunctionSchema& schema);

// For such an operator on an accelerator, throws what the host's kernel would for its indices.
void try_indices_on_host(const c10::OperatorHandle& op, const torch::jit::Stack& stack);

}  // namespace tutti::dp::internal
