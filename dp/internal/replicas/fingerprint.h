#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

namespace tutti::dp::internal {

// A dense tensor's bytes, in the order of its memory.
at::Tensor bytes_in_memory(const at::Tensor& tensor);

// For each of the dense `tensors`, which share a device: one int64 there for each KiB of its bytes.
// A change within 4 aligned bytes always shows, and any other fails to with odds of 1 in 2^32 or
// less. Needs memory for three chunks, of at most `chunk_bytes` or a sixteenth of the tensors, and
// does not wait on the host.
std::vector<at::Tensor> fingerprint(const std::vector<at::Tensor>& tensors, int64_t chunk_bytes);

// Which pairs of fingerprints differ. This waits for their device, once.
std::vector<bool> differ(const std::vector<at::Tensor>& a, const std::vector<at::Tensor>& b);

}  // namespace tutti::dp::internal
