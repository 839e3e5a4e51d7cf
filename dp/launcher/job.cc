#include "tutti/dp/launcher/job.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstring>
#include <iostream>
#include <stdexcept>
#include <system_error>

#include "tutti/dp/launcher/environment.h"
#include "tutti/internal/app/signals.h"
#include "tutti/internal/app/standard_streams.h"

namespace tutti::dp::launcher {
namespace {

using std::chrono::seconds;

constexpr int kMaxRanks = 256;
// For the other ranks to notice a failure and say what they saw.
constexpr seconds kTimeToReport{2};
// Between SIGTERM and SIGKILL after a failure.
constexpr seconds kTimeToExit{3};
// Between the user's signal and SIGKILL: ranks may be writing a checkpoint.
constexpr seconds kTimeToSave{30};

// One write, so that the line is not interleaved with the ranks' output.
void say(const std::string& line) { std::cerr << "launch: " + line + "\n"; }

[[noreturn]] void throw_errno(int error, const std::string& what) {
  throw std::system_error(error, std::generic_category(), what);
}

std::string signal_name(int signal) {
  return absl::StrCat("signal ", signal, " (", strsignal(signal), ")");
}

// Each rank leads a session of its own. A signal from the terminal then reaches it once, through
// the launcher, and a signal from the launcher reaches the rank's children too.
class Job {
 public:
  Job() {
    sigemptyset(&awaited_);
    for (const int signal : {SIGCHLD, SIGINT, SIGTERM}) {
      std::signal(signal, SIG_DFL);
      sigaddset(&awaited_, signal);
    }
    // What nohup has ignored stays ignored.
    for (const int signal : {SIGHUP, SIGQUIT, SIGTSTP}) {
      struct sigaction action{};
      sigaction(signal, nullptr, &action);
      if (action.sa_handler != SIG_IGN) sigaddset(&awaited_, signal);
    }
    // Ctrl-C ends a `tee` that reads our messages, and the ranks would die with us.
    sigset_t blocked = awaited_;
    sigaddset(&blocked, SIGPIPE);
    sigprocmask(SIG_BLOCK, &blocked, &inherited_mask_);
  }

  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  // Ranks are reaped only here, so that their ids cannot pass to strangers while we signal them.
  ~Job() {
    if (!finished() || failed_ || interruption_ != 0) send(SIGKILL);
    for (const Rank& rank : ranks_) waitpid(rank.pid, nullptr, 0);
  }

  void start_rank(const std::string& program, std::vector<std::string> command) {
    describe_rank(static_cast<int>(ranks_.size()));
    std::vector<char*> arguments;
    for (std::string& argument : command) arguments.push_back(argument.data());
    arguments.push_back(nullptr);

    // Closes on a successful exec, and carries errno otherwise.
    int outcome[2];
    if (pipe2(outcome, O_CLOEXEC) != 0) throw_errno(errno, "cannot start a rank");
    const pid_t launcher = getpid();
    const pid_t pid = fork();
    if (pid < 0) throw_errno(errno, "cannot start a rank");
    if (pid == 0) {
      setsid();
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      if (getppid() != launcher) _exit(1);
      sigprocmask(SIG_SETMASK, &inherited_mask_, nullptr);
      execv(program.c_str(), arguments.data());
      const int error = errno;
      _exit(write(outcome[1], &error, sizeof(error)) > 0 ? 127 : 1);
    }
    ranks_.push_back({.pid = pid});
    close(outcome[1]);
    int error = 0;
    const ssize_t received = read(outcome[0], &error, sizeof(error));
    close(outcome[0]);
    if (received > 0) throw_errno(error, "cannot run " + program);
  }

  int supervise() {
    while (!finished() && !failed_ && interruption_ == 0) handle(sigwaitinfo(&awaited_, nullptr));
    if (interruption_ != 0) {
      say("passing " + signal_name(interruption_) + " to all ranks");
      stop(interruption_, kTimeToSave);
      return 128 + interruption_;
    }
    if (!failed_) return 0;
    wait_up_to(kTimeToReport);
    if (!finished()) {
      say("stopping the other ranks");
      stop(SIGTERM, kTimeToExit);
    }
    return 1;
  }

 private:
  struct Rank {
    pid_t pid = 0;
    bool running = true;
  };

  bool finished() const { return std::ranges::none_of(ranks_, &Rank::running); }

  void send(int signal) const {
    for (const Rank& rank : ranks_) kill(-rank.pid, signal);
  }

  void stop(int signal, seconds patience) {
    stopping_ = true;
    send(signal);
    // A stopped process would not act on the signal.
    send(SIGCONT);
    wait_up_to(patience);
    for (size_t rank = 0; rank < ranks_.size(); ++rank) {
      if (ranks_[rank].running) say(absl::StrCat("killing rank ", rank, ", which has not exited"));
    }
  }

  // Ends early if the ranks finish or the user signals again.
  void wait_up_to(seconds patience) {
    const auto deadline = std::chrono::steady_clock::now() + patience;
    const int interruptions = interruptions_;
    while (!finished() && interruptions_ == interruptions) {
      const std::chrono::nanoseconds left = deadline - std::chrono::steady_clock::now();
      if (left.count() <= 0) return;
      const timespec timeout{.tv_sec = left / seconds(1), .tv_nsec = (left % seconds(1)).count()};
      handle(sigtimedwait(&awaited_, nullptr, &timeout));
    }
  }

  void handle(int signal) {
    if (signal == SIGCHLD) {
      note_exits();
    } else if (signal == SIGTSTP) {
      send(SIGSTOP);
      raise(SIGSTOP);
      send(SIGCONT);
    } else if (signal > 0) {
      note_interruption(signal);
    }
  }

  void note_interruption(int signal) {
    const auto now = std::chrono::steady_clock::now();
    if (interruptions_ == 0) {
      interruption_ = signal;
      interrupted_at_ = now;
    } else if (!app::is_second_request(signal, now - interrupted_at_)) {
      return;
    }
    ++interruptions_;
  }

  void note_exits() {
    for (size_t index = 0; index < ranks_.size(); ++index) {
      Rank& rank = ranks_[index];
      siginfo_t end{};
      if (!rank.running || waitid(P_PID, rank.pid, &end, WEXITED | WNOHANG | WNOWAIT) != 0 ||
          end.si_pid == 0) {
        continue;
      }
      rank.running = false;
      const bool exited = end.si_code == CLD_EXITED;
      if (stopping_ || (exited && end.si_status == 0)) continue;
      failed_ = true;
      say(exited ? absl::StrCat("rank ", index, " exited with status ", end.si_status)
                 : absl::StrCat("rank ", index, " was killed by ", signal_name(end.si_status)));
    }
  }

  sigset_t awaited_{};
  sigset_t inherited_mask_{};
  std::vector<Rank> ranks_;
  bool failed_ = false;
  bool stopping_ = false;
  // The first signal from the user, its time, and how many requests have come.
  int interruption_ = 0;
  std::chrono::steady_clock::time_point interrupted_at_;
  int interruptions_ = 0;
};

}  // namespace

int run_job(const std::vector<std::string>& command, int ranks, int port) {
  if (ranks < 1 || ranks > kMaxRanks) {
    throw std::invalid_argument(
        absl::StrCat("--nproc must be from 1 to ", kMaxRanks, ", but is ", ranks));
  }
  if (port < 0 || port > 65535) {
    throw std::invalid_argument(absl::StrCat("--port must be from 0 to 65535, but is ", port));
  }
  if (command.empty() || command[0].empty()) {
    throw std::invalid_argument("name the program to run: launch --nproc=N -- BINARY ARGS...");
  }
  app::reserve_standard_streams();
  leave_bazel();
  const std::string program = find_program(command[0]);
  describe_job(ranks, port);

  Job job;
  for (int rank = 0; rank < ranks; ++rank) job.start_rank(program, command);
  return job.supervise();
}

}  // namespace tutti::dp::launcher
