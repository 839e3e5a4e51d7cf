#pragma once

namespace tutti::ops::cpu {

// Gives LibTorch mimalloc for its CPU tensors. glibc returns a step's activations to the system,
// and the next step faults them in again. Call it before any other thread uses LibTorch.
void use_mimalloc();

}  // namespace tutti::ops::cpu
