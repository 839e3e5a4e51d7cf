#pragma once

#include <vector>

#include "tutti/device/policy.h"
#include "tutti/dp/internal/batch/scatterer.h"
#include "tutti/dp/transfer/markers.h"
#include "tutti/dp/transfer/split.h"

namespace tutti::dp {

// Splits a nested value into one for each device of the placement, without its markers. Tensors
// [rows, ...] are split on axis 0; 0-d tensors, numbers and strings go whole. A device gets zero
// rows if the batch is too small.
//
// The shards are differentiable. Those that stay on their device share the value's memory, and
// copies to an accelerator never wait for its other work. Thread-safe. Throws std::invalid_argument
// if the parts disagree on the batch size.
template <class T>
std::vector<internal::Unmarked<T>> scatter(const T& value, const device::Placement& placement,
                                           const Split& split = {}) {
  internal::Scatterer scatterer;
  internal::walk(scatterer, "value", value);
  std::vector<internal::Shard> shards;
  for (const c10::Device device : placement.devices) shards.push_back({shards.size(), device, {}});
  std::vector<int64_t> batches = scatterer.rows();
  if (batches.empty()) batches = {0};
  for (size_t batch = 0; batch < batches.size(); ++batch) {
    const auto sizes = (batch == 0 ? split : Split()).resolve(batches[batch], shards.size());
    int64_t begin = 0;
    for (size_t i = 0; i < sizes.size(); begin += sizes[i++])
      shards[i].spans.push_back({begin, sizes[i]});
  }
  scatterer.cut(std::move(shards), placement.moves);

  std::vector<internal::Unmarked<T>> result;
  for (size_t i = 0; i < placement.devices.size(); ++i) {
    internal::ShardReader reader(scatterer, i);
    result.push_back(internal::walk(reader, "value", value));
  }
  return result;
}

}  // namespace tutti::dp
