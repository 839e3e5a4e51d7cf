#include "tutti/dp/internal/transports/shared_slots.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <random>
#include <stdexcept>
#include <system_error>
#include <thread>
#include <utility>

namespace tutti::dp::internal {
namespace {

// A rank's part holds its round, and then two slots that it uses in turn.
constexpr size_t kRoundBytes = 4096;
constexpr size_t kPartBytes = kRoundBytes + 2 * SharedSlots::kSlotBytes;

// A rank locks one byte of the file, and the kernel unlocks it when the process ends.
flock lock_of(int rank) {
  flock lock{};
  lock.l_type = F_WRLCK;
  lock.l_start = rank;
  lock.l_len = 1;
  return lock;
}

}  // namespace

SharedSlots::SharedSlots(int file, std::string address, int rank, int size)
    : file_(file), address_(std::move(address)), rank_(rank), size_(size) {
  flock lock = lock_of(rank);
  const size_t bytes = kPartBytes * size;
  if (file < 0 || ftruncate(file, static_cast<off_t>(bytes)) != 0 ||
      fcntl(file, F_SETLK, &lock) != 0)
    return;
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory != MAP_FAILED) memory_ = static_cast<std::byte*>(memory);
}

SharedSlots::~SharedSlots() {
  if (memory_) munmap(memory_, kPartBytes * size_);
  if (file_ >= 0) close(file_);
}

std::unique_ptr<SharedSlots> SharedSlots::create(int size) {
  std::random_device random;
  const std::string name = "tutti-" + std::to_string(random()) + "-" + std::to_string(random());
  const int file = memfd_create(name.c_str(), MFD_CLOEXEC);
  const std::string path = "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(file);
  std::unique_ptr<SharedSlots> slots(new SharedSlots(file, path + " " + name, 0, size));
  return slots->memory_ ? std::move(slots) : nullptr;
}

std::unique_ptr<SharedSlots> SharedSlots::open(const std::string& address, int rank, int size) {
  const size_t space = address.find(' ');
  const std::string path = address.substr(0, space);
  // On another machine, or in another container, the path is some other process's file.
  std::error_code unreadable;
  if (std::filesystem::read_symlink(path, unreadable) !=
      "/memfd:" + address.substr(space + 1) + " (deleted)")
    return nullptr;
  std::unique_ptr<SharedSlots> slots(
      new SharedSlots(::open(path.c_str(), O_RDWR | O_CLOEXEC), address, rank, size));
  return slots->memory_ ? std::move(slots) : nullptr;
}

std::atomic<uint64_t>& SharedSlots::round_of(int rank) const {
  static_assert(std::atomic<uint64_t>::is_always_lock_free);
  return *reinterpret_cast<std::atomic<uint64_t>*>(memory_ + kPartBytes * rank);
}

// A rank gets two rounds ahead of none, so nobody still reads the slot that it writes.
std::byte* SharedSlots::slot(int rank, uint64_t round) const {
  return memory_ + kPartBytes * rank + kRoundBytes + round % 2 * kSlotBytes;
}

bool SharedSlots::is_alive(int rank) const {
  flock lock = lock_of(rank);
  return fcntl(file_, F_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

void SharedSlots::post(std::chrono::milliseconds timeout) {
  using std::chrono::microseconds;
  // This store publishes the slot, and the loads below acquire the others'. It also follows this
  // rank's reads of the round before, whose slots the others overwrite next.
  round_of(rank_) = ++round_;
  const auto start = std::chrono::steady_clock::now();
  for (int other = 0; other < size_; ++other) {
    while (round_of(other) < round_) {
      const auto waited =
          std::chrono::duration_cast<microseconds>(std::chrono::steady_clock::now() - start);
      // Most waits are shorter than a sleep.
      if (waited < microseconds(2000)) {
        std::this_thread::yield();
        continue;
      }
      for (int late = other; late < size_; ++late) {
        const auto is_late = [&] { return round_of(late) < round_; };
        // It may have posted, and then ended, between the first two questions.
        if (is_late() && !is_alive(late) && is_late())
          throw std::runtime_error("rank " + std::to_string(late) + " has ended");
      }
      if (waited > timeout)
        throw std::runtime_error("timed out waiting for rank " + std::to_string(other));
      std::this_thread::sleep_for(std::min(waited / 32, microseconds(10000)));
    }
  }
}

}  // namespace tutti::dp::internal
