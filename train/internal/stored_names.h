#pragma once

#include <map>
#include <set>
#include <string>

namespace tutti::train::internal {

// How a Python state_dict differs from the tensors that a module registers. Weight files follow it.
struct StoredNames {
  // Further names of tied tensors, each with the registered one.
  std::map<std::string, std::string> tied;
  // Buffers that are not persistent.
  std::set<std::string> left_out;
};

class HasStoredNames {
 public:
  virtual ~HasStoredNames() = default;
  virtual const StoredNames& stored_names() const = 0;
};

}  // namespace tutti::train::internal
