#include "tutti/internal/app/signals.h"

#include <unistd.h>

#include <atomic>
#include <cstddef>

namespace tutti::app {
namespace {

using Time = std::chrono::steady_clock::time_point;

constexpr std::array<int, 3> kSignals = {SIGINT, SIGTERM, SIGHUP};

std::atomic<int> noted = 0;
std::atomic<Time> noted_at = Time();
static_assert(std::atomic<int>::is_always_lock_free && std::atomic<Time>::is_always_lock_free);

void note(int signal) {
  const Time now = std::chrono::steady_clock::now();
  if (Time first; noted_at.compare_exchange_strong(first, now)) {
    noted = signal;
  } else if (is_second_request(signal, now - first)) {
    // Raising it would not end a container's first process.
    _exit(128 + signal);
  }
}

}  // namespace

StopSignals::StopSignals() {
  struct sigaction action{};
  action.sa_handler = note;
  action.sa_flags = SA_RESTART;
  for (size_t i = 0; i < kSignals.size(); ++i) {
    sigaction(kSignals[i], nullptr, &before_[i]);
    if (kSignals[i] == SIGHUP && before_[i].sa_handler == SIG_IGN) continue;
    sigaction(kSignals[i], &action, nullptr);
  }
  action.sa_handler = SIG_IGN;
  sigaction(SIGPIPE, &action, &pipe_before_);
}

StopSignals::~StopSignals() {
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &before_[i], nullptr);
  // A stopped run has yet to log how it can be resumed.
  if (noted.exchange(0) == 0) sigaction(SIGPIPE, &pipe_before_, nullptr);
  noted_at = Time();
}

int StopSignals::received() { return noted; }

}  // namespace tutti::app
