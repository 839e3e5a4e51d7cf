#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string>

#include "tutti/internal/trainer/run.h"

// The epochs and steps of a run. After each step the ranks agree on whether to save or to stop.
namespace tutti::trainer {

// Run::train's state, which is also what a checkpoint records.
class Loop {
 public:
  // Continues from the newest checkpoint, if there is one. Throws std::runtime_error if that
  // or a rank has another plan.
  Loop(Task& task, int64_t epochs, const RunOptions& options, train::Checkpoints checkpoints);

  io::Json run(const std::filesystem::path& folder);

 private:
  using Clock = std::chrono::steady_clock;

  // What all ranks have agreed to do now.
  struct Verdict {
    int signal = 0;
    bool save = false;
  };

  void resume(const train::Position& at);
  void train_epoch();
  void end_epoch();
  Verdict ask_ranks() const;
  void stop_if(int signal);
  void save_checkpoint();
  void save_results();
  void count_time();

  Task& task_;
  int64_t epochs_;
  const RunOptions& options_;
  train::Checkpoints checkpoints_;
  std::filesystem::path folder_;

  int64_t epoch_ = 1;
  int64_t index_ = 0;
  int64_t step_ = 0;
  double seconds_ = 0;
  // The epoch's summed loss and skipped steps, [2] float64. It stays on the losses' device.
  at::Tensor totals_;
  io::Json history_ = io::Json::array();
  // The last three as JSON, for a checkpoint.
  std::string progress_;

  Clock::time_point counted_ = Clock::now();
  Clock::time_point saved_ = Clock::now();
};

}  // namespace tutti::trainer
