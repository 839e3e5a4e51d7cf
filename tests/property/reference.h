#pragma once

#include "tutti/tests/property/case.h"
#include "tutti/tests/property/program.h"

namespace tutti::testing::property {

// Runs the case in plain LibTorch: on the CPU, on the whole batch, and without checkpoints or
// TorchScript.
Outcome run_reference(const Case& drawn);

}  // namespace tutti::testing::property
