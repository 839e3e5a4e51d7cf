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

// The variable's value without surrounding spaces. Empty if it is not set.
std::string read_variable(const Lookup& lookup, const char* name);

// The innermost launcher, or null.
const Launcher* find_launcher(const Lookup& lookup);

// True in a job of several ranks, unless the launcher says that this is its machine's only one.
bool may_share_machine(const Lookup& lookup);

}  // namespace tutti::base_internal
