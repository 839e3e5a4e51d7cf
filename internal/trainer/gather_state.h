#pragma once

#include "tutti/dp/collective/process_group.h"
#include "tutti/internal/io/safetensors.h"

namespace tutti::trainer {

// Returns `state` with the values, on rank 0's CPU, of what only other ranks keep. Every rank calls
// it with the same names, types and shapes, and has a meta tensor for each that it does not keep.
// The other ranks get their `state` back as it was.
io::NamedTensors gather_state(const dp::ProcessGroup& group, io::NamedTensors state);

}  // namespace tutti::trainer
