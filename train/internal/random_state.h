#pragma once

#include <c10/core/Device.h>

#include <string>

#include "tutti/dp/collective/process_group.h"
#include "tutti/internal/io/checkpoint.h"

// The state of each rank's default generators: the CPU's, from which replicas take their seeds, and
// that of the model's device. The names are ".random.<rank>.<type of device>".
namespace tutti::train::internal {

// Every rank calls it, and gets all ranks' states.
io::NamedTensors gather_random_state(const dp::ProcessGroup& group, c10::Device device);

// Removes the states from a checkpoint's tensors, and returns them. An imported one may have none.
io::NamedTensors extract_random_state(io::Checkpoint& checkpoint);

// A rank that the saving job did not have follows rank 0 if all were in step, and else gets a
// stream of its own. So does a type of device that it did not use.
void restore_random_state(const io::NamedTensors& saved, int rank, c10::Device device);

}  // namespace tutti::train::internal
