#pragma once

#include <filesystem>
#include <optional>

// Counts the cores that this process may really use. In a container that is often fewer than the
// machine has.
namespace tutti::base_internal {

// The tightest CPU quota, in cores, on this process's cgroup (v1 or v2) or a parent of it. Empty if
// there is none or it cannot be read. /proc and the mounts are looked up under `root`.
std::optional<double> cgroup_quota(const std::filesystem::path& root);

// The size of the affinity mask, lowered to the whole cores of the quota. At least 1.
int usable_cores(const std::filesystem::path& root = "/");

}  // namespace tutti::base_internal
