#pragma once

#include <functional>
#include <string>

// Tells from the environment which launcher started this process. Each has variables of its own,
// and one launcher may run inside another.
namespace tutti::base_internal {

// std::getenv, or a test's stand-in for it.
using Lookup = std::function<const char*(const char*)>;

// The names of a launcher's variables.
struct Launcher {
  const char* rank;
  const char* size;
  // Equal to the size if all ranks are on this machine.
  const char* local_size;
};

inline constexpr Launcher kTorchrun{"RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"};
inline constexpr Launcher kOpenMpi{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                                   "OMPI_COMM_WORLD_LOCAL_SIZE"};
inline constexpr Launcher kMpich{"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"};
// A batch script has SLURM_PROCID without being a rank, so only srun's size variable counts.
inline constexpr Launcher kSrun{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS",
                                "SLURM_STEP_TASKS_PER_NODE"};

// The variable's value without surrounding spaces. Empty if it is not set.
std::string read_variable(const Lookup& lookup, const char* name);

// The innermost of those launchers, or null.
const Launcher* find_launcher(const Lookup& lookup);

// True in a job of several ranks, unless the launcher says that this is its machine's only one.
bool may_share_machine(const Lookup& lookup);

}  // namespace tutti::base_internal
