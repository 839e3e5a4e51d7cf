#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <functional>

namespace tutti::dp::internal {

// Whether a random operator is dropout, or has it inside.
bool draws_mask(const c10::OperatorHandle& op);

// Stands in for `run()`, a random operator on the stack. It draws one value for all elements, so
// that a row gets the same in any shard. Dropout keeps everything, and a permutation rotates.
//
// The value depends on `trial`. What may be a seed for other draws also depends on `probe`, as does
// an operator that is not known here, so that their effect counts as noise.
void draw_alike(const c10::OperatorHandle& op, torch::jit::Stack& stack,
                const std::function<void()>& run, int trial, int probe);

}  // namespace tutti::dp::internal
