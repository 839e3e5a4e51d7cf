#pragma once

#include <string>

#include "tutti/dp/models/saving.h"
#include "tutti/internal/io/checkpoint.h"
#include "tutti/internal/io/json.h"

// An optimizer's state in a checkpoint. Its tensors are the file's, under names such as
// "optimizer.model.0.weight.exp_avg", and the record has the rest. docs/train.md has the format.
namespace tutti::train::internal {

// Returns an object with a field for each parameter, and adds to `tensors` under `prefix`.
io::Json record_of(const dp::models::SavedState& state, const std::string& prefix,
                   io::NamedTensors& tensors);

// Takes the tensors out of the checkpoint, without reading them.
dp::models::SavedState state_from(const io::Json& record, io::Checkpoint& checkpoint);

}  // namespace tutti::train::internal
