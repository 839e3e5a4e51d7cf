#include "tutti/internal/ops/cpu/threads.h"

#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <atomic>

namespace tutti::ops::cpu {
namespace {

// ThreadSanitizer cannot see OpenMP's forks and joins.
void show_handover() {
#if defined(__has_feature)
#if __has_feature(thread_sanitizer)
  static std::atomic<uint64_t> handovers = 0;
  ++handovers;
#endif
#endif
}

}  // namespace

// at::parallel_for is a plain loop in a file compiled without OpenMP, and a runtime of our own
// could clash with LibTorch's. TensorIterator's loop is compiled into LibTorch.
void on_threads(int64_t most, c10::function_ref<void()> work) {
  const int64_t threads = std::min<int64_t>(at::get_num_threads(), most);
  if (threads <= 1) return work();
  const at::Tensor slots = at::empty({threads}, at::kByte);
  const auto loop = [&](char**, const int64_t*, int64_t, int64_t) {
    show_handover();
    work();
    show_handover();
  };
  show_handover();
  at::TensorIteratorConfig().add_const_input(slots).build().for_each(loop, /*grain_size=*/1);
  show_handover();
}

void for_ranges(int64_t count, int64_t values_per_item,
                c10::function_ref<void(int64_t, int64_t)> work) {
  constexpr int64_t kValuesInPart = 1 << 16;
  const int64_t part = std::max<int64_t>(kValuesInPart / std::max<int64_t>(values_per_item, 1), 1);
  std::atomic<int64_t> next = 0;
  on_threads(count / part, [&] {
    for (int64_t begin = next.fetch_add(part); begin < count; begin = next.fetch_add(part)) {
      work(begin, std::min(begin + part, count));
    }
  });
}

void for_each_part(int64_t count, c10::function_ref<void(int64_t)> work) {
  std::atomic<int64_t> next = 0;
  on_threads(count, [&] {
    for (int64_t i = next++; i < count; i = next++) work(i);
  });
}

}  // namespace tutti::ops::cpu
