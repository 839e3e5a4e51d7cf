#pragma once

#include <array>
#include <csignal>
#include <stdexcept>
#include <string>

namespace tutti::app {

// While one lives, SIGINT and SIGTERM only leave a note. One at a time in a process.
class StopSignals {
 public:
  StopSignals();
  ~StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;

  // The signal's number, or 0. Thread-safe.
  static int received();

 private:
  std::array<struct sigaction, 2> before_{};
};

// A run that saved its state and gave way to a signal. run_main exits with 128 plus its number.
struct Stopped : std::runtime_error {
  Stopped(int signal, const std::string& message) : std::runtime_error(message), signal(signal) {}
  int signal;
};

}  // namespace tutti::app
