#pragma once

#include <optional>
#include <vector>

#include "tutti/dp/transfer/loss.h"
#include "tutti/internal/values/walk.h"

// Extends the walk over nested values with dp's markers. The scatterer and the gatherer are both
// such visitors, and the markers around a tensor tell them its rule.
namespace tutti::dp::internal {

// What the enclosing markers say about a tensor.
struct Rule {
  bool shared = false;
  bool host = false;
  // Inside an item of dp::per_sample, so it goes whole to wherever its row goes.
  bool item = false;
  std::optional<int64_t> axis{};
  std::optional<double> pad{};
  bool sum = false;
  // Tells apart the dp::own_rows of a walk, from 1. It is 0 outside them.
  size_t own_rows = 0;
};

// The items [begin, end) of a std::vector whose type the caller knows.
struct Items {
  const void* vector = nullptr;
  size_t begin = 0;
  size_t end = 0;
};

// A Visitor that understands markers. Templates only walk; its subclasses do the work.
class BatchVisitor : public values_internal::Visitor {
 public:
  // Returns the items that make up the replacement of a dp::per_sample vector.
  virtual std::vector<Items> items(const Items& all) = 0;
  virtual Loss loss(const Loss& loss) = 0;

  Rule rule;
  // The dp::own_rows that the walk has met.
  size_t own_rows_met = 0;
};

template <class T>
auto walk(BatchVisitor& visitor, std::string name, const T& value) {
  return values_internal::walk_at<0>(visitor, std::move(name), value);
}

// T without its markers.
template <class T>
using Unmarked = values_internal::Walked<0, BatchVisitor, T>;

// Walks a call's arguments in order, and returns them as a tuple.
template <class... Args>
auto walk_arguments(BatchVisitor& visitor, const Args&... arguments) {
  return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    // Braces fix the order of evaluation.
    return std::tuple<Unmarked<Args>...>{
        walk(visitor, "argument " + std::to_string(kIndex + 1), arguments)...};
  }(std::index_sequence_for<Args...>{});
}

}  // namespace tutti::dp::internal
