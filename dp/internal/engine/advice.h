#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "tutti/dp/internal/batch/scatterer.h"
#include "tutti/dp/internal/gradients/sums.h"
#include "tutti/dp/internal/replicas/any_module.h"
#include "tutti/dp/internal/tensors/readback.h"
#include "tutti/dp/options.h"

namespace tutti::dp::internal {

// Whether the sum is evidently a mean. With a count of one that is right, unless the batch is
// `divided`.
bool holds_mean(const Loss& loss, bool divided);
inline constexpr const char* kMeanAdvice =
    "Tutti: dp::Loss::sum holds a mean, which is divided by the count again. Return a sum, or "
    "dp::from_mean(mean, count).";

// Warnings about programs that are probably wrong, but that might mean what they do. A wrapper
// gives each of them once. Thread-safe.
class Advice {
 public:
  // `function` tells the user's functions apart.
  void on_unmarked_result(const std::string& function, const std::string& path);
  // Before the loss is checked. `divided` says that other shards may add to it.
  void on_loss(const Loss& loss, bool divided);
  void on_captured_leaves(const std::vector<Shard>& shards,
                          const std::vector<std::vector<OutsideGradient>>& outside);
  // Across ranks, for a split argument that needs a gradient.
  void on_leaf_behind_rows(const Argument& argument, const at::Tensor& leaf);
  // A call that trains, or a backward pass through forward(), that no other rank hears of.
  void on_training_alone(const Options& options);

  // A forward() that no other rank hears of.
  void on_forward_alone(const Options& options, const Inventory& master);

  // Whether the job has several ranks that the options do not know of.
  static bool lacks_group(const Options& options);

  // A buffer is compared after the first, second, fourth and so on of the calls that write it.
  bool wants_buffer(const std::string& name);
  // `differs` is a 0-d truth value. On an accelerator, a later call reports it.
  void on_buffer(const std::string& name, const at::Tensor& differs);
  void report_buffers();

 private:
  bool was_given(const std::string& key);
  bool is_new(const std::string& key);

  std::mutex mutex_;
  std::set<std::string> given_;
  std::map<std::string, uint64_t> buffer_writes_;
  std::vector<std::pair<std::string, Readback>> buffers_;
};

}  // namespace tutti::dp::internal
