#pragma once

#include <vector>

#include "tutti/dp/internal/batch/gatherer.h"
#include "tutti/dp/transfer/markers.h"

namespace tutti::dp {

// Joins one nested value from each replica into one on `device`, without its markers. Tensors
// [rows, ...] are joined on axis 0, in order; 0-d tensors, numbers and strings must agree.
//
// The result is differentiable. Thread-safe. Throws std::invalid_argument, with the path and a
// remedy, if the values differ in structure or shape.
template <class T>
internal::Unmarked<T> gather(const std::vector<T>& values, c10::Device device) {
  std::vector<internal::Origin> origins;
  for (size_t i = 0; i < values.size(); ++i) origins.push_back({.replica = i});
  return internal::gather_results([&](size_t i) -> decltype(auto) { return values[i]; },
                                  std::move(origins), {.device = device});
}

}  // namespace tutti::dp
