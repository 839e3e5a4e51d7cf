#include "tutti/train/internal/loader_threads.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "tutti/device/policy.h"
#include "tutti/dp/models/draws.h"
#include "tutti/internal/base/require.h"
#include "tutti/internal/base/seeds.h"
#include "tutti/internal/base/thread_budget.h"

namespace tutti::train::internal {
namespace {

uint64_t refuse_draw(c10::Device /*device*/) {
  throw std::logic_error(
      "a train::Prefetcher's function drew from LibTorch's default generator, so the run would "
      "depend on the threads' timing. Pass the operator an at::Generator with a seed for this "
      "batch, or use train::load_batches");
}

}  // namespace

std::shared_ptr<const void> draw_from(uint64_t seed) {
  // Not by the device's index, which differs between ranks.
  return std::make_shared<dp::models::ThreadStream>([seed](c10::Device device) {
    return device.is_cpu() ? seed : base_internal::mix_seed(seed);
  });
}

std::unique_ptr<base_internal::Pipeline> start_loading(
    int64_t first, int64_t end, int threads, std::function<std::shared_ptr<void>(int64_t)> make) {
  base_internal::require(first >= 0 && first <= end, "LoaderOptions::first_batch is ", first,
                         ", but there are ", end, " batches");
  base_internal::require(threads >= 0, "LoaderOptions::threads must not be negative");
  dp::models::Interception::check();
  // A GPU needs many threads to keep up with it.
  if (threads == 0) threads = std::clamp<int>(device::usable_cores(), 2, 16);
  return std::make_unique<base_internal::Pipeline>(
      base_internal::Pipeline::Options{
          .first = first, .end = end, .threads = threads, .ahead = int64_t{threads} + 1},
      [make = std::move(make)](int64_t number, int /*thread*/) {
        // Otherwise each of these threads would start a team as large as the model's.
        const base_internal::ThreadBudget alone(1);
        const dp::models::ThreadStream refused(refuse_draw);
        return make(number);
      });
}

}  // namespace tutti::train::internal
