#include "tutti/nas/internal/search/timing.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Functions.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <chrono>
#include <mutex>
#include <string>

#include "tutti/internal/base/thread_budget.h"
#include "tutti/internal/io/json.h"
#include "tutti/internal/job/ranks.h"

namespace tutti::nas::internal {
namespace {

constexpr int kWarmupPasses = 5;
constexpr int kTimedPasses = 31;

double median_milliseconds(torch::nn::Sequential module, std::vector<int64_t> shape,
                           c10::Device device) {
  using Clock = std::chrono::steady_clock;
  const c10::AutoGradMode no_grad(false);
  const base_internal::ThreadBudget one_thread(1);
  module->to(device, at::kFloat);
  module->eval();
  shape.insert(shape.begin(), 1);
  const at::Tensor input = at::randn(shape, at::kFloat).to(device);
  std::vector<double> times;
  for (int pass = -kWarmupPasses; pass < kTimedPasses; ++pass) {
    const Clock::time_point start = Clock::now();
    // Reading a value waits for the device.
    module->forward(input).as_strided({}, {}).item();
    if (pass >= 0)
      times.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times[kTimedPasses / 2];
}

}  // namespace

Stopwatch stopwatch_on(c10::Device device, const dp::ProcessGroup& group) {
  return
      [=](const std::function<torch::nn::Sequential()>& make, const std::vector<int64_t>& input) {
        const std::string text = job::from_first_rank(group, [&] {
          at::Generator generator = at::detail::getDefaultCPUGenerator();
          std::unique_lock lock(generator.mutex());
          const at::Tensor state = generator.get_state();
          lock.unlock();
          const double milliseconds = median_milliseconds(make(), input, device);
          lock.lock();
          generator.set_state(state);
          return io::Json(milliseconds).dump();
        });
        return io::parse_json(text).get<double>();
      };
}

}  // namespace tutti::nas::internal
