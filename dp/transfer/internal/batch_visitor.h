#pragma once

#include <optional>
#include <vector>

#include "tutti/device/internal/walk.h"
#include "tutti/dp/transfer/loss.h"

namespace tutti::dp::internal {

// What the enclosing markers say about a tensor.
struct Rule {
  bool shared = false;
  bool host = false;
  // Inside an item of dp::per_sample, so it goes whole to wherever its row goes.
  bool item = false;
  std::optional<int64_t> axis{};
  std::optional<double> pad{};
};

// The items [begin, end) of a std::vector whose type the caller knows.
struct Items {
  const void* vector = nullptr;
  size_t begin = 0;
  size_t end = 0;
};

// A Visitor that understands markers. Templates only walk; its subclasses do the work.
class BatchVisitor : public device::internal::Visitor {
 public:
  // Returns the items that make up the replacement of a dp::per_sample vector.
  virtual std::vector<Items> items(const Items& all) = 0;
  virtual Loss loss(const Loss& loss) = 0;

  Rule rule;
};

template <class T>
auto walk(BatchVisitor& visitor, std::string name, const T& value) {
  return device::internal::walk_at<0>(visitor, std::move(name), value);
}

// T without its markers.
template <class T>
using Unmarked = device::internal::Walked<0, BatchVisitor, T>;

// Walks a call's arguments in order, and returns them as a tuple.
template <class... Args>
auto walk_arguments(BatchVisitor& visitor, const Args&... arguments) {
  [[maybe_unused]] int number = 0;
// Braces do fix the order, but GCC warns as if they did not.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wsequence-point"
  return std::tuple<Unmarked<Args>...>{
      walk(visitor, "argument " + std::to_string(++number), arguments)...};
#pragma GCC diagnostic pop
}

}  // namespace tutti::dp::internal
