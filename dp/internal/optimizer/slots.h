#pragma once

#include <torch/optim/optimizer.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "tutti/dp/internal/optimizer/saved_state.h"

// Has an optimizer save and load one parameter at a time, so that nothing needs to know what its
// state is.
namespace tutti::dp::internal {

// A tensor of this rank, and where its state is kept.
struct Slot {
  std::string name;
  at::Tensor tensor;
  // Null if the factory left the tensor out.
  torch::optim::Optimizer* optimizer = nullptr;
  size_t group = 0;
  // If not the tensor's own.
  std::optional<c10::Device> device = {};
};

// Gives `target` the values that a tensor of a SavedState stands for.
using Fill = std::function<void(const at::Tensor& saved, const at::Tensor& target)>;

// The tensors are the optimizer's own.
SavedParameter save_slot(const Slot& slot);

// `saved` with tensors of its own, on the device of `parameter` and in its order in memory.
Fields filled_for(const at::Tensor& parameter, const Fields& saved, const Fill& fill);

// Returns the options, and changes nothing. Throws std::invalid_argument if the optimizer cannot
// read `saved`.
std::unique_ptr<torch::optim::OptimizerOptions> try_slot(const Slot& slot, SavedParameter saved,
                                                         const Fill& fill);

// Replaces the state, but not the options. The old state goes first, to make room.
void load_slot(const Slot& slot, const SavedParameter& saved, const Fill& fill);

}  // namespace tutti::dp::internal
