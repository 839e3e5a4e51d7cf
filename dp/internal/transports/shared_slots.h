#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

namespace tutti::dp::internal {

// Memory through which the ranks of one machine hand each other bytes, in rounds. It has no name in
// any file system, so nothing stays behind after a crash.
class SharedSlots {
 public:
  static constexpr size_t kSlotBytes = 512 << 10;

  // For rank 0. Null if the system gives no such memory.
  static std::unique_ptr<SharedSlots> create(int size);
  // For the others, with rank 0's address(). Null if that memory is out of this process's reach.
  static std::unique_ptr<SharedSlots> open(const std::string& address, int rank, int size);
  SharedSlots(const SharedSlots&) = delete;
  ~SharedSlots();

  const std::string& address() const { return address_; }

  // Where this rank writes what it will post next.
  std::byte* next_slot() const { return slot(rank_, round_ + 1); }
  // Waits until every rank has posted. Throws std::runtime_error if one has ended, or has not come
  // within `timeout`.
  void post(std::chrono::milliseconds timeout);
  // What a rank posted last. It stays there until this rank posts again.
  const std::byte* posted(int rank) const { return slot(rank, round_); }

 private:
  SharedSlots(int file, std::string address, int rank, int size);

  std::atomic<uint64_t>& round_of(int rank) const;
  std::byte* slot(int rank, uint64_t round) const;
  bool is_alive(int rank) const;

  int file_;
  std::string address_;
  int rank_;
  int size_;
  std::byte* memory_ = nullptr;
  uint64_t round_ = 0;
};

}  // namespace tutti::dp::internal
