#include "tutti/internal/base/cores.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "tutti/internal/base/text.h"

namespace tutti::base_internal {
namespace {

namespace fs = std::filesystem;

bool lists_cpu(std::string_view controllers) {
  const std::vector<std::string_view> names = split(controllers, ',');
  return std::ranges::find(names, "cpu") != names.end();
}

// This process's group in the v2 hierarchy, or in the v1 hierarchy that controls the CPU.
std::optional<fs::path> own_group(const fs::path& root, bool v2) {
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    const std::vector<std::string_view> fields = split(line, ':');
    if (fields.size() < 3 || !(v2 ? fields[1].empty() : lists_cpu(fields[1]))) continue;
    // The path may hold colons too.
    return line.substr(fields[0].size() + fields[1].size() + 2);
  }
  return std::nullopt;
}

// No limit is spelled "max" in v2 and -1 in v1.
std::optional<double> quota_in(const fs::path& group, bool v2) {
  double quota = 0;
  double period = 0;
  if (v2) {
    std::ifstream(group / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota > 0 && period > 0) return quota / period;
  return std::nullopt;
}

// The kernel writes white space and backslashes as a backslash and three octal digits.
fs::path unescape(std::string_view field) {
  std::string text;
  for (size_t i = 0; i < field.size(); ++i) {
    const auto code = field[i] == '\\' ? parse_int(field.substr(i + 1, 3), 8) : std::nullopt;
    text += code ? static_cast<char>(*code) : field[i];
    if (code) i += 3;
  }
  return text;
}

int affinity_cores() {
  // One cpu_set_t holds 1024 CPUs, and the call fails on a machine with more.
  std::vector<cpu_set_t> mask(16);
  const size_t bytes = mask.size() * sizeof(cpu_set_t);
  if (sched_getaffinity(0, bytes, mask.data()) == 0) return CPU_COUNT_S(bytes, mask.data());
  return static_cast<int>(std::thread::hardware_concurrency());
}

}  // namespace

std::optional<double> cgroup_quota(const fs::path& root) {
  std::optional<double> tightest;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    // ID PARENT DEVICE SUBTREE MOUNT_POINT ... - TYPE SOURCE OPTIONS
    const std::vector<std::string_view> fields = split(line, ' ');
    const auto dash = std::ranges::find(fields, "-");
    if (dash - fields.begin() < 5 || fields.end() - dash < 4) continue;
    const bool v2 = dash[1] == "cgroup2";
    if (!v2 && !(dash[1] == "cgroup" && lists_cpu(dash[3]))) continue;
    const std::optional<fs::path> group = own_group(root, v2);
    if (!group) continue;

    // A container mounts only its own subtree.
    std::vector<fs::path> groups = {root / unescape(fields[4]).relative_path()};
    for (const fs::path& name : group->lexically_relative(unescape(fields[3]))) {
      if (name == "..") break;
      groups.push_back(groups.back() / name);
    }
    for (const fs::path& folder : groups) {
      const std::optional<double> quota = quota_in(folder, v2);
      if (quota && (!tightest || *quota < *tightest)) tightest = quota;
    }
  }
  return tightest;
}

int usable_cores(const fs::path& root) {
  const double cores = affinity_cores();
  // Rounded down: replicas move in step, so one that is throttled holds up the rest.
  return std::max(1, static_cast<int>(std::min(cores, cgroup_quota(root).value_or(cores))));
}

}  // namespace tutti::base_internal
