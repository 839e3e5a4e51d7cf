#include "tutti/internal/ops/cpu/allocator.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/alignment.h>
#include <c10/core/impl/alloc_cpu.h>
#include <mimalloc.h>

#include <cstddef>

namespace tutti::ops::cpu {
namespace {

// oneDNN frees its buffers through the allocator of the moment, though an earlier one may have made
// them. Only from version 3 on does mimalloc know all of its own blocks.
void release(void* data) { mi_is_in_heap_region(data) ? mi_free(data) : c10::free_cpu(data); }

class Mimalloc final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    // mimalloc maps memory without reserving it, so the system would grant a block of any size.
    // Large ones go to LibTorch's allocator, which also words the errors.
    constexpr size_t kLarge = size_t{1} << 30;
    void* data = bytes > 0 && bytes < kLarge ? mi_malloc_aligned(bytes, c10::gAlignment) : nullptr;
    if (data == nullptr) return c10::GetDefaultCPUAllocator()->allocate(bytes);
    return {data, data, mi_free, c10::kCPU};
  }
  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

}  // namespace

void use_mimalloc() {
  // By default it returns memory after a second, which is less than some steps take.
  mi_option_set_default(mi_option_purge_delay, 10'000);
#if MI_MALLOC_VERSION >= 30200
  // With huge pages each size of block would fill megabytes, which doubles a small model's memory.
  mi_option_set_default(mi_option_allow_thp, 0);
#endif
  // Tensors with static lifetime may outlive any object of ours.
  static auto* const allocator = new Mimalloc;
  c10::SetCPUAllocator(allocator, /*priority=*/1);
}

}  // namespace tutti::ops::cpu
