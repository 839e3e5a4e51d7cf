#include "tutti/device/internal/sim/memory.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/alloc_cpu.h>
#include <c10/util/Exception.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <utility>

namespace tutti::device::sim::internal {
namespace {

struct Books {
  std::mutex mutex;
  std::array<Usage, kDeviceCount> usage;
  std::array<std::optional<int64_t>, kDeviceCount> successes_left;
  // Start and size.
  std::map<uintptr_t, size_t> pinned;
};

Books& books() {
  // Never destroyed: static tensors may outlive main().
  static auto* const instance = new Books;
  return *instance;
}

// The context of a simulated DataPtr.
struct Block {
  c10::Storage bytes;
  c10::Stream home;
  // The position of the last use on each stream.
  std::map<int, uint64_t> uses;
  std::set<int> recorded;
};

// CUDA's allocator hands freed memory to the next request on its home stream, even if another
// stream has yet to use it. Here that next owner comes at once and overwrites everything.
void reuse_if_unprotected(const Block& block) {
  const Scheduler::Lock late = scheduler().lock_if_late();
  if (!late) return;
  const bool safe = std::ranges::all_of(block.uses, [&](const auto& use) {
    return block.recorded.contains(use.first) ||
           scheduler().precedes({use.first, use.second}, block.home);
  });
  if (safe) return;
  scheduler().flush(block.home);
  std::memset(block.bytes.mutable_data(), 0xff, block.bytes.nbytes());
}

void free_block(void* context) {
  const std::unique_ptr<Block> block(static_cast<Block*>(context));
  reuse_if_unprotected(*block);
  const std::scoped_lock lock(books().mutex);
  books().usage[block->home.device_index()].allocated -= block->bytes.nbytes();
}

// Null for empty storages and for memory that came through from_blob.
Block* block_of(const c10::DataPtr& data) { return data.cast_context<Block>(&free_block); }

void charge(c10::Device device, size_t bytes) {
  const std::scoped_lock lock(books().mutex);
  Usage& usage = books().usage[device.index()];
  std::optional<int64_t>& successes = books().successes_left[device.index()];
  if (successes && (*successes)-- == 0) {
    successes.reset();
    TORCH_CHECK_WITH(OutOfMemoryError, false, device, " is out of memory (injected). Tried to ",
                     "allocate ", bytes, " bytes, with ", usage.allocated, " in use.");
  }
  usage.allocated += bytes;
  usage.peak = std::max(usage.peak, usage.allocated);
}

class DeviceAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t size) override {
    const c10::Stream stream = current_stream(kSim);
    if (size == 0) return {nullptr, stream.device()};
    c10::Storage bytes(c10::Storage::use_byte_size_t(), size, c10::GetDefaultCPUAllocator());
    void* data = std::memset(bytes.mutable_data(), 0, size);
    charge(stream.device(), size);
    return {data, new Block{std::move(bytes), stream, {}, {}}, &free_block, stream.device()};
  }

  void copy_data(void* target, const void* source, size_t count) const override {
    scheduler().flush(current_stream(kSim));
    default_copy_data(target, source, count);
  }
};

class PinnedAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t size) override {
    if (size == 0) return {nullptr, c10::kCPU};
    // Whoever reads the target of an asynchronous copy too early must not find an older copy.
    void* data = std::memset(c10::alloc_cpu(size), 0xff, size);
    const std::scoped_lock lock(books().mutex);
    books().pinned[reinterpret_cast<uintptr_t>(data)] = size;
    return {data, data, &release, c10::kCPU};
  }

  void copy_data(void* target, const void* source, size_t count) const override {
    default_copy_data(target, source, count);
  }

 private:
  static void release(void* data) {
    const std::scoped_lock lock(books().mutex);
    books().pinned.erase(reinterpret_cast<uintptr_t>(data));
    c10::free_cpu(data);
  }
};

}  // namespace

c10::Allocator* device_allocator() {
  static auto* const instance = new DeviceAllocator;
  return instance;
}

c10::Allocator* pinned_allocator() {
  static auto* const instance = new PinnedAllocator;
  return instance;
}

bool is_pinned(const void* data) {
  const auto address = reinterpret_cast<uintptr_t>(data);
  const std::scoped_lock lock(books().mutex);
  auto range = books().pinned.upper_bound(address);
  if (range == books().pinned.begin()) return false;
  --range;
  return address < range->first + range->second;
}

c10::Storage host_storage(const c10::Storage& storage) {
  c10::DataPtr data(nullptr, c10::kCPU);
  if (storage.nbytes() > 0) {
    const Block* block = block_of(storage.data_ptr());
    data = c10::InefficientStdFunctionContext::makeDataPtr(
        storage.data_ptr().get(), [owner = block ? block->bytes : storage](void*) {}, c10::kCPU);
  }
  // Resizable, because CPU kernels resize their `out` arguments.
  return {c10::Storage::use_byte_size_t(), storage.nbytes(), std::move(data),
          c10::GetDefaultCPUAllocator(), /*resizable=*/true};
}

void note_use(const c10::DataPtr& data, Point point) {
  if (Block* block = block_of(data)) block->uses[point.stream] = point.position;
}

void record_stream(const c10::DataPtr& data, c10::Stream stream) {
  const Scheduler::Lock lock = scheduler().lock();
  if (Block* block = block_of(data)) block->recorded.insert(scheduler().tail(stream).stream);
}

void grow(const c10::Storage& storage, size_t bytes) {
  if (bytes <= storage.nbytes()) return;
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  const c10::DeviceGuard guard(storage.device());
  const c10::Storage before = host_storage(storage);
  const c10::DataPtr old_data = storage.set_data_ptr(device_allocator()->allocate(bytes));
  storage.set_nbytes(bytes);
  if (before.nbytes() == 0) return;

  const auto keep_contents = [before, after = host_storage(storage)] {
    std::memcpy(after.mutable_data(), before.data(), before.nbytes());
  };
  if (const Scheduler::Lock late = scheduler().lock_if_late()) {
    const Point point = scheduler().enqueue(current_stream(storage.device()), keep_contents);
    note_use(old_data, point);
    note_use(storage.data_ptr(), point);
  } else {
    keep_contents();
  }
}

Usage usage(c10::Device device) {
  const std::scoped_lock lock(books().mutex);
  return books().usage[index_of(device)];
}

void fail_allocation(c10::Device device, int64_t successes) {
  TORCH_CHECK(successes >= 0, "successes must be at least 0, but is ", successes);
  const std::scoped_lock lock(books().mutex);
  books().successes_left[index_of(device)] = successes;
}

void reset_memory() {
  const std::scoped_lock lock(books().mutex);
  for (Usage& usage : books().usage) usage.peak = usage.allocated;
  books().successes_left = {};
}

}  // namespace tutti::device::sim::internal
