#include "tutti/internal/ops/cuda/executor/executor.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <numeric>
#include <optional>
#include <random>
#include <stdexcept>
#include <utility>
#include <vector>

#include "tutti/internal/ops/cuda/executor/fiber.h"

namespace tutti::ops::cuda {
namespace {

// Where a thread has paused.
enum class Stop { kExchange, kBarrier, kEnd };

void agree(std::optional<Stop>& all, Stop one) {
  if (all.value_or(one) != one) {
    throw std::logic_error("only some of a kernel's threads reached a barrier or an exchange");
  }
  all = one;
}

std::vector<int> first_numbers(int64_t count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

class Execution;
thread_local Execution* execution = nullptr;
// Between two threads' bodies. They are kept, since a launch is often smaller than their stacks.
thread_local std::vector<std::unique_ptr<Fiber>> idle_fibers;

class Execution {
 public:
  Execution(const Grid& grid, const std::function<void(const Thread&)>& body, unsigned seed)
      : grid_(grid),
        body_(body),
        random_(seed),
        shared_(grid.shared_bytes),
        fibers_(grid.threads) {}

  void run() {
    std::vector<int> blocks = first_numbers(grid_.blocks);
    for (const int block : shuffled(blocks)) {
      block_ = block;
      std::ranges::fill(shared_, 0xff);
      while (run_block() != Stop::kEnd) continue;
    }
  }

  void pause(Stop stop) {
    stop_ = stop;
    running_->pause();
  }

  float exchange(int lane, float value, int mask) {
    offered_[lane] = value;
    pause(Stop::kExchange);
    return exchanged_.at(lane ^ mask);
  }

 private:
  const std::vector<int>& shuffled(std::vector<int>& numbers) {
    std::ranges::shuffle(numbers, random_);
    return numbers;
  }

  // Up to the next barrier.
  Stop run_block() {
    shuffled(lanes_);
    std::optional<Stop> all;
    for (const int warp : shuffled(warps_)) {
      Stop stop = run_warp(warp);
      for (; stop == Stop::kExchange; stop = run_warp(warp)) exchanged_ = offered_;
      agree(all, stop);
    }
    return *all;
  }

  Stop run_warp(int warp) {
    std::optional<Stop> all;
    for (const int lane : lanes_) agree(all, run_thread(warp * kWarp + lane));
    return *all;
  }

  Stop run_thread(int index) {
    std::unique_ptr<Fiber>& fiber = fibers_[index];
    if (!fiber) {
      if (idle_fibers.empty()) idle_fibers.push_back(std::make_unique<Fiber>(run_bodies));
      fiber = std::move(idle_fibers.back());
      idle_fibers.pop_back();
    }
    index_ = index;
    running_ = fiber.get();
    fiber->resume();
    if (stop_ == Stop::kEnd) idle_fibers.push_back(std::move(fiber));
    return stop_;
  }

  static void run_bodies() {
    for (;;) {
      Execution& self = *execution;
      self.body_({self.block_, self.index_, self.grid_.threads, self.shared_.data()});
      self.pause(Stop::kEnd);
    }
  }

  const Grid grid_;
  const std::function<void(const Thread&)>& body_;
  std::minstd_rand random_;
  std::vector<unsigned char> shared_;
  // Of the block's threads that have started and not ended.
  std::vector<std::unique_ptr<Fiber>> fibers_;
  std::vector<int> warps_ = first_numbers(grid_.threads / kWarp);
  std::vector<int> lanes_ = first_numbers(kWarp);
  std::array<float, kWarp> offered_{};
  std::array<float, kWarp> exchanged_{};
  // The thread that runs now.
  int block_ = 0;
  int index_ = 0;
  Fiber* running_ = nullptr;
  Stop stop_ = Stop::kEnd;
};

}  // namespace

void Thread::sync() const { execution->pause(Stop::kBarrier); }

float Thread::exchange(float value, int mask) const {
  return execution->exchange(lane(), value, mask);
}

void execute(const Grid& grid, const std::function<void(const Thread&)>& body) {
  static std::atomic<unsigned> launches = 0;
  // Neighbouring seeds would start alike.
  Execution current(grid, body, ++launches * 0x9E3779B9U);
  execution = &current;
  current.run();
}

}  // namespace tutti::ops::cuda
