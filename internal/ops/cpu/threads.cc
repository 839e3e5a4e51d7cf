#include "tutti/internal/ops/cpu/threads.h"

#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <atomic>
#include <vector>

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

int64_t free_threads() { return at::in_parallel_region() ? 1 : at::get_num_threads(); }

// at::parallel_for is a plain loop in a file compiled without OpenMP, and a runtime of our own
// could clash with LibTorch's. TensorIterator's loop is compiled into LibTorch.
void on_threads(int64_t most, c10::function_ref<void()> work) {
  const int64_t threads = most > 1 ? std::min(free_threads(), most) : 1;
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

void share_out(int64_t count, int64_t most, c10::function_ref<void(NextPart)> work) {
  const int64_t threads = std::min(count, most) > 1 ? std::min({free_threads(), count, most}) : 1;
  if (threads == 1) {
    int64_t next = 0;
    return work([&] { return next < count ? next++ : -1; });
  }
  struct alignas(64) Range {
    std::atomic<int64_t> next;
    int64_t end;
  };
  std::vector<Range> ranges(threads);
  for (int64_t i = 0; i < threads; ++i) {
    ranges[i].next = i * count / threads;
    ranges[i].end = (i + 1) * count / threads;
  }
  on_threads(threads, [&] {
    const int64_t own = at::get_thread_num();
    int64_t finished = 0;
    work([&]() -> int64_t {
      for (; finished < threads; ++finished) {
        Range& range = ranges[(own + finished) % threads];
        if (const int64_t part = range.next++; part < range.end) return part;
      }
      return -1;
    });
  });
}

void for_ranges(int64_t count, int64_t values_per_item,
                c10::function_ref<void(int64_t, int64_t)> work) {
  constexpr int64_t kValuesInPart = 1 << 16;
  const int64_t part = std::max<int64_t>(kValuesInPart / std::max<int64_t>(values_per_item, 1), 1);
  share_out((count + part - 1) / part, count / part, [&](NextPart next) {
    for (int64_t i = next(); i >= 0; i = next()) work(i * part, std::min((i + 1) * part, count));
  });
}

void for_each_part(int64_t count, c10::function_ref<void(int64_t)> work) {
  share_out(count, count, [&](NextPart next) {
    for (int64_t i = next(); i >= 0; i = next()) work(i);
  });
}

}  // namespace tutti::ops::cpu
