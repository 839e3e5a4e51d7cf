#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>
#include <vector>

#include "tutti/dp/internal/batch/batch_visitor.h"
#include "tutti/dp/transfer/loss.h"

// Markers change how a value is split or joined. They apply to every tensor inside the value, they
// nest, and neither the function nor the caller sees them. Only as a field of a struct, whose type
// cannot change, does a marker stay: declare the field as, say, dp::Shared<torch::Tensor> and read
// its `value`.
namespace tutti::dp {

namespace internal {

// Walks a marker's value under a changed rule.
template <int kFlags, class Marker, class Change>
auto walk_marked(BatchVisitor& visitor, const Marker& marker, const Change& change) {
  const Rule outer = visitor.rule;
  change(visitor.rule);
  auto inner = values_internal::walk<kFlags>(visitor, marker.value);
  visitor.rule = outer;
  if constexpr ((kFlags & values_internal::kKeepType) != 0) {
    Marker result = marker;
    result.value = std::move(inner);
    return result;
  } else {
    return inner;
  }
}

}  // namespace internal

template <class T>
struct Shared {
  T value;

  using TuttiMarker = void;
  template <int kFlags>
  auto tutti_walk(internal::BatchVisitor& visitor) const {
    return internal::walk_marked<kFlags | values_internal::kAllowOpaque>(
        visitor, *this, [](auto& rule) { rule.shared = true; });
  }
};

template <class T>
struct Host {
  T value;

  using TuttiMarker = void;
  template <int kFlags>
  auto tutti_walk(internal::BatchVisitor& visitor) const {
    return internal::walk_marked<kFlags>(visitor, *this, [](auto& rule) { rule.host = true; });
  }
};

template <class T>
struct Along {
  int64_t dim = 0;
  T value;

  using TuttiMarker = void;
  template <int kFlags>
  auto tutti_walk(internal::BatchVisitor& visitor) const {
    return internal::walk_marked<kFlags>(visitor, *this, [&](auto& rule) { rule.axis = dim; });
  }
};

template <class T>
struct OwnRows {
  T value;

  using TuttiMarker = void;
  template <int kFlags>
  auto tutti_walk(internal::BatchVisitor& visitor) const {
    return internal::walk_marked<kFlags>(visitor, *this, [&](auto& rule) {
      if (!rule.item) rule.own_rows = ++visitor.own_rows_met;
    });
  }
};

template <class T>
struct Padded {
  T value;
  double fill = 0;

  using TuttiMarker = void;
  template <int kFlags>
  auto tutti_walk(internal::BatchVisitor& visitor) const {
    return internal::walk_marked<kFlags>(visitor, *this, [&](auto& rule) { rule.pad = fill; });
  }
};

template <class T>
struct Sum {
  T value;

  using TuttiMarker = void;
  template <int kFlags>
  auto tutti_walk(internal::BatchVisitor& visitor) const {
    return internal::walk_marked<kFlags | values_internal::kNumbers>(
        visitor, *this, [](auto& rule) { rule.sum = true; });
  }
};

template <class T>
struct PerSample {
  std::vector<T> value;

  using TuttiMarker = void;
  template <int kFlags>
  auto tutti_walk(internal::BatchVisitor& visitor) const {
    const auto spans = visitor.items({.vector = &value, .begin = 0, .end = value.size()});
    const bool outer = std::exchange(visitor.rule.item, true);
    std::vector<values_internal::Walked<kFlags, internal::BatchVisitor, T>> result;
    for (const auto& span : spans) {
      for (size_t i = span.begin; i < span.end; ++i) {
        const T& item = (*static_cast<const std::vector<T>*>(span.vector))[i];
        result.push_back(values_internal::walk<kFlags>(visitor, item));
      }
    }
    visitor.rule.item = outer;
    if constexpr ((kFlags & values_internal::kKeepType) != 0) {
      return PerSample{std::move(result)};
    } else {
      return result;
    }
  }
};

// As an argument: whole to every replica, which must not change it. Its gradient is the sum over
// the replicas. A class that Tutti cannot look into is copied as it is. As a result: it has no
// batch axis and is the same on every replica.
template <class T>
Shared<T> shared(T value) {
  return {std::move(value)};
}

// Split or joined as usual, but on the CPU, as packed sequences need their lengths.
template <class T>
Host<T> host(T value) {
  return {std::move(value)};
}

// The batch is on axis `dim`, which may be negative. A result is joined there whatever its length,
// so along(0, t) also serves one with several entries a row, or a varying number.
template <class T>
Along<T> along(int64_t dim, T value) {
  return {dim, std::move(value)};
}

// An argument that is a batch by itself: it is split evenly, by its own length. All that is inside
// has the same rows. A replica may get rows of one batch and none of another.
template <class T>
OwnRows<T> own_rows(T value) {
  return {std::move(value)};
}

// A result whose other axes may differ between replicas: padded at their ends, then joined.
template <class T>
Padded<T> padded(T value, double fill = 0) {
  return {std::move(value), fill};
}

// A result that is added up over the replicas, and under backward() and evaluate() over the ranks:
// a count of correct rows, say, or a confusion matrix. It may hold tensors and numbers.
template <class T>
Sum<T> sum(T value) {
  return {std::move(value)};
}

// One item a row: split with the batch, or as a result joined in order. Tensors in an item are
// moved whole.
template <class T>
PerSample<T> per_sample(std::vector<T> items) {
  return {std::move(items)};
}

}  // namespace tutti::dp
