#pragma once

#include <unistd.h>

#include <stdexcept>
#include <string>

namespace tutti::base_internal {

// The process that made an object. A forked child inherits the object but none of its threads, and
// would wait for them for ever.
class OwningProcess {
 public:
  bool is_forked() const { return getpid() != id_; }

  // Throws std::logic_error in a forked child.
  void check(const char* object) const {
    if (!is_forked()) return;
    throw std::logic_error(std::string(object) +
                           " was made before this process was forked, and its threads stayed in "
                           "the parent. Make it after the fork, or use threads instead");
  }

 private:
  pid_t id_ = getpid();
};

}  // namespace tutti::base_internal
