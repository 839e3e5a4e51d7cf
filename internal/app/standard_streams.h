#pragma once

#include <fcntl.h>
#include <unistd.h>

namespace tutti::app {

// A standard stream that was closed at start-up would leave its number to the next file opened,
// which would then get the program's output. This fills each such number with a descriptor on which
// the stream still fails. Call it before opening anything.
inline void reserve_standard_streams() {
  for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; ++stream) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

}  // namespace tutti::app
