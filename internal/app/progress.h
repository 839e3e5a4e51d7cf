#pragma once

#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <iostream>
#include <memory>
#include <string>

namespace indicators {
class ProgressBar;
}

namespace tutti::app {

struct ProgressOptions {
  // False shows nothing, as on ranks other than 0.
  bool visible = true;
  std::ostream* stream = &std::cerr;
  // A terminal gets a bar, which is erased at the end; anything else gets plain lines.
  bool terminal = isatty(STDERR_FILENO) != 0;
  std::chrono::milliseconds line_interval = std::chrono::seconds(10);
  // Steps that were done before.
  int64_t done = 0;
};

// Shows how far a task of `total` steps has come. Not thread-safe.
class Progress {
 public:
  Progress(std::string title, int64_t total, const ProgressOptions& options = {});
  ~Progress();

  // Counts one step, and shows it if enough time has passed.
  void advance();

  // Text to show after the count, such as the latest loss.
  void set_note(std::string note);

 private:
  std::string title_;
  int64_t total_;
  ProgressOptions options_;
  int64_t done_;
  std::string note_;
  std::chrono::steady_clock::time_point start_;
  std::chrono::steady_clock::time_point last_shown_;
  std::unique_ptr<indicators::ProgressBar> bar_;
};

}  // namespace tutti::app
