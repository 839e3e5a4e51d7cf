#pragma once

#include <string>
#include <string_view>
#include <vector>

// The syntax of a device spec. resolve.h then finds out whether the machine has those devices.
namespace tutti::device::internal {

inline constexpr int kMaxReplicas = 256;

// One comma-separated part of a device spec, such as "2xcuda:0".
struct Entry {
  enum class Kind { kAuto, kNone, kCpu, kCuda, kSim };
  static constexpr int kCurrent = -1;
  static constexpr int kAll = -2;

  Kind kind = Kind::kCpu;
  int index = kCurrent;
  int repeats = 1;
};

// Checks the form alone, not that the devices exist. Never empty. Throws std::invalid_argument.
std::vector<Entry> parse_spec(std::string_view spec);

// Throws the std::invalid_argument that says why `spec` cannot be used.
[[noreturn]] void refuse(std::string_view spec, const std::string& why);

// Refuses `spec` if it makes more than kMaxReplicas.
void check_replica_count(std::string_view spec, size_t replicas);

}  // namespace tutti::device::internal
