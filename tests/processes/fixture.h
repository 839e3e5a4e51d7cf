#pragma once

#include <torch/torch.h>

#include <cstdlib>
#include <set>
#include <string>
#include <vector>

#include "tutti/device/sim.h"
#include "tutti/dp/sampler.h"
#include "tutti/tests/support/nets.h"

// What the tests of one rank share. DEVICES names each rank's placement.
namespace tutti::dp {

inline std::string setting(const char* name, const char* fallback) {
  const char* value = std::getenv(name);
  return value ? value : fallback;
}

// The group outlives each test, so that the ranks meet only once.
inline const ProcessGroup& group() {
  static const auto joined = ProcessGroup::from_environment(
      {.timeout = std::chrono::seconds(std::stoi(setting("TIMEOUT_SECONDS", "60")))});
  return joined;
}

inline at::Tensor rows(const at::Tensor& x, const std::vector<int64_t>& items) {
  return x.index_select(0, torch::tensor(items, torch::kLong));
}

// This rank's part of a batch that every rank has.
inline at::Tensor share(const at::Tensor& x) {
  return rows(
      x, Sampler(x.size(0), {.batch_size = x.size(0), .shuffle = false}, group()).batches(0)[0]);
}

inline size_t distinct_over_ranks(const std::vector<at::Tensor>& tensors) {
  std::string bytes;
  for (const auto& tensor : tensors) {
    const auto host = tensor.detach().cpu().contiguous();
    bytes.append(static_cast<const char*>(host.data_ptr()), host.nbytes());
  }
  const auto all = group().all_gather(bytes);
  return std::set(all.begin(), all.end()).size();
}

class Ranks : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_GT(group().size(), 1) << "start this under a launcher";
    placement_ = device::select(setting("DEVICES", "cpu"));
    if (placement_.devices[0].is_privateuseone()) device::sim::set_late(true);
    torch::manual_seed(0);
  }

  DataParallel<testing::Net> wrap(BatchNorm rule = BatchNorm::kWholeBatch) {
    return DataParallel(testing::make_kit, placement_,
                        {.batch_norm = rule, .bucket_bytes = 100, .group = group()});
  }

  void expect_step_matches(DataParallel<testing::Net>& parallel, const testing::Step& step,
                           const at::Tensor& x) {
    EXPECT_TRUE(testing::close(parallel.backward(step, share(x)),
                               testing::reference_step(reference_, step, x)));
    EXPECT_TRUE(testing::same_gradients(*parallel.module(), *reference_));
  }

  static bool is_last() { return group().rank() == group().size() - 1; }

  device::Placement placement_;
  testing::Net reference_ = testing::make_kit();
};

}  // namespace tutti::dp
