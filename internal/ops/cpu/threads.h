#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>

// Runs a kernel on LibTorch's own intra-op threads. So a kernel keeps to its replica's share of the
// cores, and the process has only one thread pool.
namespace tutti::ops::cpu {

// How many of them the caller can use: one, if it runs on them already.
int64_t free_threads();

// Runs `work` once on each of up to `most` of the caller's intra-op threads.
void on_threads(int64_t most, c10::function_ref<void()> work);

// Gives a thread its next part, or -1 when all are taken.
using NextPart = c10::function_ref<int64_t()>;

// The same, for threads that share `count` parts. Each begins with a range of its own, as in
// LibTorch's operators, whose results are then still in its cache. Then it helps the others.
void share_out(int64_t count, int64_t most, c10::function_ref<void(NextPart)> work);

// Calls `work(begin, end)` for parts of 0 to `count`, on as many of those threads as the job
// justifies: each item touches about `values_per_item` numbers.
void for_ranges(int64_t count, int64_t values_per_item,
                c10::function_ref<void(int64_t, int64_t)> work);

// Calls `work(i)` for each i below `count`, each of which is worth a thread.
void for_each_part(int64_t count, c10::function_ref<void(int64_t)> work);

}  // namespace tutti::ops::cpu
