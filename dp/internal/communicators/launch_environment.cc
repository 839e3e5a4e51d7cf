#include "tutti/dp/internal/communicators/launch_environment.h"

#include <optional>
#include <stdexcept>

#include "tutti/internal/base/text.h"

namespace tutti::dp::internal {
namespace {

struct Launcher {
  const char* rank;
  const char* size;
  // Equal to the size if all ranks are on this machine.
  const char* local_size;
};

// A batch script has SLURM_PROCID without being a rank, so only srun's size variable counts.
constexpr Launcher kLaunchers[] = {
    {"RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE"},
};

}  // namespace

LaunchEnvironment read_launch_environment(const std::function<const char*(const char*)>& lookup) {
  const std::string variable = "the environment variable ";
  const auto text = [&](const char* name) {
    const char* value = lookup(name);
    return std::string(base_internal::strip(value ? value : ""));
  };
  const auto number = [&](const char* name, int least, int most) -> std::optional<int> {
    if (text(name).empty()) return std::nullopt;
    const auto value = base_internal::parse_int(text(name));
    if (value && *value >= least && *value <= most) return value;
    throw std::invalid_argument(variable + name + " is '" + text(name) +
                                "'; it must be a whole number from " + std::to_string(least) +
                                " to " + std::to_string(most));
  };
  if (!text("RANK").empty() && text("WORLD_SIZE").empty()) {
    throw std::invalid_argument("the environment variable RANK is set but WORLD_SIZE is not");
  }

  LaunchEnvironment result;
  for (const auto& launcher : kLaunchers) {
    const auto size = number(launcher.size, 1, kMaxRanks);
    if (!size) continue;
    const auto rank = number(launcher.rank, 0, *size - 1);
    if (*size == 1) break;
    if (!rank) {
      throw std::invalid_argument(variable + launcher.size + " is set but " + launcher.rank +
                                  " is not");
    }
    result.rank = *rank;
    result.size = *size;
    if (!text("MASTER_ADDR").empty()) {
      result.address = text("MASTER_ADDR");
    } else if (text(launcher.local_size) != text(launcher.size)) {
      throw std::invalid_argument("set the environment variable MASTER_ADDR to rank 0's host");
    }
    result.port = number("MASTER_PORT", 1, 65535).value_or(result.port);
    result.agent_store = text("TORCHELASTIC_USE_AGENT_STORE") == "True";
    result.restarts = number("TORCHELASTIC_RESTART_COUNT", 0, 1 << 30).value_or(0);
    break;
  }
  return result;
}

}  // namespace tutti::dp::internal
