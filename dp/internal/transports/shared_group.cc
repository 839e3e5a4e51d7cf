#include "tutti/dp/internal/transports/shared_group.h"

#include <ATen/Dispatch.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <set>
#include <span>
#include <stdexcept>
#include <utility>

#include "tutti/dp/internal/joining/sockets.h"
#include "tutti/dp/internal/transports/shared_slots.h"
#include "tutti/internal/base/launcher.h"

namespace tutti::dp::internal {
namespace {

class DeferredWork final : public c10d::Work {
 public:
  explicit DeferredWork(std::function<void()> run) : run_(std::move(run)) {}

  bool wait(std::chrono::milliseconds /*timeout*/) override {
    run_();
    return true;
  }

 private:
  std::function<void()> run_;
};

class SharedBackend final : public c10d::Backend {
 public:
  using Tensors = std::vector<at::Tensor>;
  using WorkPtr = c10::intrusive_ptr<c10d::Work>;

  SharedBackend(const Membership& membership, std::unique_ptr<SharedSlots> slots)
      : Backend(membership.rank, membership.size),
        timeout_(membership.timeout),
        slots_(std::move(slots)) {}

  WorkPtr broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    return in_rounds(tensors[0], [this, tensor = tensors[0], root = options.rootRank](
                                     size_t offset, size_t bytes) {
      copy_from(static_cast<int>(root), memory_of(tensor) + offset, bytes);
    });
  }
  WorkPtr allreduce(Tensors& tensors, const c10d::AllreduceOptions& /*options*/) override {
    return add_up(tensors[0], /*receives=*/true);
  }
  WorkPtr reduce(Tensors& tensors, const c10d::ReduceOptions& options) override {
    return add_up(tensors[0], options.rootRank == getRank());
  }
  WorkPtr _allgather_base(at::Tensor& all, at::Tensor& own,
                          const c10d::AllgatherOptions& /*options*/) override {
    return in_rounds(own, [this, all, own](size_t offset, size_t bytes) {
      std::memcpy(slots_->next_slot(), memory_of(own) + offset, bytes);
      slots_->post(timeout_);
      for (int rank = 0; rank < getSize(); ++rank)
        std::memcpy(memory_of(all) + rank * own.nbytes() + offset, slots_->posted(rank), bytes);
    });
  }
  WorkPtr alltoall_base(at::Tensor& received, at::Tensor& sent, std::vector<int64_t>& from,
                        std::vector<int64_t>& to,
                        const c10d::AllToAllOptions& /*options*/) override {
    return defer([=, this] { swap(parts_of(received, from), parts_of(sent, to)); });
  }

 private:
  using Parts = std::vector<std::span<std::byte>>;

  static std::byte* memory_of(const at::Tensor& tensor) {
    return static_cast<std::byte*>(tensor.data_ptr());
  }
  static Parts parts_of(const at::Tensor& bytes, const std::vector<int64_t>& sizes) {
    Parts parts;
    std::byte* next = memory_of(bytes);
    for (const int64_t size : sizes) parts.emplace_back(std::exchange(next, next + size), size);
    return parts;
  }

  WorkPtr defer(std::function<void()> operation) {
    pending_.push_back(std::move(operation));
    return c10::make_intrusive<DeferredWork>([this, count = done_ + pending_.size()] {
      for (; done_ < count; ++done_, pending_.pop_front()) pending_.front()();
    });
  }

  // Calls `round(offset, bytes)` for each part of the tensor that fills a slot.
  template <class Round>
  WorkPtr in_rounds(const at::Tensor& tensor, const Round& round) {
    return defer([round, bytes = tensor.nbytes()] {
      for (size_t done = 0; done < bytes; done += SharedSlots::kSlotBytes)
        round(done, std::min(SharedSlots::kSlotBytes, bytes - done));
    });
  }

  WorkPtr add_up(const at::Tensor& tensor, bool receives) {
    return in_rounds(tensor, [=, this](size_t offset, size_t bytes) {
      AT_DISPATCH_ALL_TYPES_AND2(at::kHalf, at::kBFloat16, tensor.scalar_type(), "a sum", [&] {
        add(reinterpret_cast<scalar_t*>(memory_of(tensor) + offset), bytes / sizeof(scalar_t),
            receives);
      });
    });
  }

  // A slot has a cell for each rank, and then a byte that says whether more is to come.
  void swap(Parts received, Parts sent) {
    constexpr size_t kLast = SharedSlots::kSlotBytes - 1;
    const size_t cell = kLast / getSize();
    const auto take = [&](std::span<std::byte>& part) {
      const size_t bytes = std::min(cell, part.size());
      return std::exchange(part, part.subspan(bytes)).first(bytes);
    };
    for (bool goes_on = true; std::exchange(goes_on, false);) {
      std::byte* slot = slots_->next_slot();
      for (int rank = 0; rank < getSize(); ++rank)
        std::ranges::copy(take(sent[rank]), slot + rank * cell);
      slot[kLast] = static_cast<std::byte>(!std::ranges::all_of(sent, std::ranges::empty));
      slots_->post(timeout_);
      for (int rank = 0; rank < getSize(); ++rank) {
        const auto part = take(received[rank]);
        std::copy_n(slots_->posted(rank) + getRank() * cell, part.size(), part.data());
        goes_on = goes_on || slots_->posted(rank)[kLast] != std::byte{0};
      }
    }
  }

  void copy_from(int root, std::byte* data, size_t bytes) {
    if (root == getRank()) std::memcpy(slots_->next_slot(), data, bytes);
    slots_->post(timeout_);
    if (root != getRank()) std::memcpy(data, slots_->posted(root), bytes);
  }

  // Each rank adds up one stretch, in the order of the ranks, and then reads the others' sums.
  template <class Number>
  void add(Number* data, size_t count, bool receives) {
    const auto start_of = [&](int rank) { return count * rank / getSize(); };
    const auto length_of = [&](int rank) { return start_of(rank + 1) - start_of(rank); };
    const auto posted = [&](int rank) {
      return reinterpret_cast<const Number*>(slots_->posted(rank));
    };
    std::copy_n(data, count, reinterpret_cast<Number*>(slots_->next_slot()));
    slots_->post(timeout_);

    const size_t start = start_of(getRank());
    auto* sum = reinterpret_cast<Number*>(slots_->next_slot());
    for (int rank = 1; rank < getSize(); ++rank) {
      const Number* before = rank == 1 ? posted(0) + start : sum;
      std::transform(before, before + length_of(getRank()), posted(rank) + start, sum,
                     std::plus<Number>());
    }
    slots_->post(timeout_);
    for (int rank = 0; rank < getSize() && receives; ++rank)
      std::copy_n(posted(rank), length_of(rank), data + start_of(rank));
  }

  const std::chrono::milliseconds timeout_;
  const std::unique_ptr<SharedSlots> slots_;
  std::deque<std::function<void()>> pending_;
  size_t done_ = 0;
};

bool allows_shared_memory() {
  const std::string value = base_internal::read_variable(std::getenv, "TUTTI_SHARED_MEMORY");
  if (value.empty() || value == "1") return true;
  if (value == "0") return false;
  throw std::invalid_argument("the environment variable TUTTI_SHARED_MEMORY is '" + value +
                              "'; it must be 0 or 1");
}

}  // namespace

std::unique_ptr<Communicator> make_shared_group(const Membership& membership,
                                                const GatherTexts& gather) {
  const bool allowed = allows_shared_memory();
  auto slots = allowed && membership.rank == 0 ? SharedSlots::create(membership.size) : nullptr;
  const std::string address = gather(slots ? slots->address() : "")[0];
  if (address.empty()) return nullptr;
  if (allowed && !slots) slots = SharedSlots::open(address, membership.rank, membership.size);
  const auto hosts = gather(slots ? "at " + host_name() : "");
  if (std::ranges::count(hosts, hosts[0]) < membership.size) return nullptr;
  // A process cannot see its own locks, and would take another of its ranks for dead.
  const auto processes = gather(std::to_string(getpid()));
  if (std::set(processes.begin(), processes.end()).size() < processes.size()) return nullptr;
  return adapt_c10d(c10::make_intrusive<SharedBackend>(membership, std::move(slots)), membership,
                    c10::kCPU);
}

}  // namespace tutti::dp::internal
