#pragma once

#include <array>
#include <chrono>
#include <csignal>
#include <stdexcept>
#include <string>

namespace tutti::app {

// Whether a signal that follows the first request to stop is a second request. One Ctrl-C may come
// twice, from the terminal and from a wrapper such as `timeout`. A hang-up comes from both the
// shell and the kernel, at any distance, and does not mean that the user is waiting.
constexpr bool is_second_request(int signal, std::chrono::nanoseconds since_first) {
  return signal != SIGHUP && since_first >= std::chrono::milliseconds(500);
}

// While one lives, SIGINT, SIGTERM and SIGHUP only leave a note, and a second request ends the
// process at once. SIGHUP stays ignored under nohup. Writing to a pipe whose reader has gone fails
// without SIGPIPE, since Ctrl-C ends `tee` too. One at a time in a process.
class StopSignals {
 public:
  StopSignals();
  ~StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;

  // The first signal's number, or 0. Thread-safe.
  static int received();

 private:
  std::array<struct sigaction, 3> before_{};
  struct sigaction pipe_before_{};
};

// A run that saved its state and gave way to a signal. run_main exits with 128 plus its number.
struct Stopped : std::runtime_error {
  Stopped(int signal, const std::string& message) : std::runtime_error(message), signal(signal) {}
  int signal;
};

}  // namespace tutti::app
