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
// copies to an accelerator do not wait on the host. Thread-safe. Throws std::invalid_argument if
// the parts disagree on the batch size.
template <class T>
std::vector<internal::Unmarked<T>> scatter(const T& value, const device::Placement& placement,
                                           const Split& split = {}) {
  internal::Scatterer scatterer;
  internal::walk(scatterer, "value", value);
  std::vector<internal::Shard> shards;
  int64_t begin = 0;
  for (const int64_t rows : split.resolve(scatterer.rows().value_or(0), placement.devices.size())) {
    shards.push_back({shards.size(), placement.devices[shards.size()], begin, rows});
    begin += rows;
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
