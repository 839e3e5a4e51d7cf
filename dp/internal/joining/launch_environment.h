#pragma once

#include <cstdint>
#include <functional>
#include <string>

// Finds out from the environment which rank this process is, and where the ranks meet. Each
// launcher has variables of its own for that.
namespace tutti::dp::internal {

inline constexpr int kMaxRanks = 65536;

// What a launcher tells a process.
struct LaunchEnvironment {
  int rank = 0;
  int size = 1;
  std::string address = "127.0.0.1";
  uint16_t port = 29500;
  // torchrun's agent hosts the store itself, and keeps it across restarts.
  bool agent_store = false;
  // The launcher says that some ranks are on other machines.
  bool several_machines = false;
  // All this came as arguments of ProcessGroup::join, and not from a launcher.
  bool is_given = false;
};

// Reads the variables of torchrun or //dp:launch, else Open MPI's, MPICH's or srun's. `lookup` is
// getenv. Throws std::invalid_argument, naming the variable, if one is missing or malformed.
LaunchEnvironment read_launch_environment(const std::function<const char*(const char*)>& lookup);

// From "host:port" or "[IPv6 address]:port". Throws std::invalid_argument for any other text.
LaunchEnvironment given_environment(int rank, int size, const std::string& address);

}  // namespace tutti::dp::internal
