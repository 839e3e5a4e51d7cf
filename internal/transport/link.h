#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

// Copies between devices. Some boards deliver garbage from one GPU to another, so each link is
// tried with a pattern before its first use, and a bad one is bypassed through the host.
namespace tutti::transport_internal {

// A differentiable copy, ordered on the current streams, or the tensor itself if it is there or is
// undefined. Copies to an accelerator never wait for its other work. Thread-safe.
at::Tensor move_to(const at::Tensor& tensor, c10::Device device);

// Tries every link among `devices` afresh. Returns whether all are sound.
bool check_links(const std::vector<c10::Device>& devices);

}  // namespace tutti::transport_internal
