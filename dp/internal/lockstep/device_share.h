#pragma once

#include <c10/core/Device.h>

#include <cstddef>
#include <string>
#include <vector>

// Divides devices among the ranks that see them. A launcher may give each rank GPUs of its own, and
// every rank then calls its first one cuda:0, so the ranks compare the cards themselves.
namespace tutti::dp::internal {

class Control;

// `seen` names each rank's devices, and ranks that see the same device have the same name for it.
// Returns the positions in `seen[rank]` that fall to `rank`: at least one, unless it sees none.
std::vector<size_t> share_of(const std::vector<std::vector<std::string>>& seen, int rank);

// This rank's share of `devices`. Every rank must call it. It makes no context on any GPU.
std::vector<c10::Device> divide_devices(Control& control, const std::vector<c10::Device>& devices);

}  // namespace tutti::dp::internal
