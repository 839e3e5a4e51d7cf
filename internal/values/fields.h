#pragma once

#include <cstddef>
#include <tuple>
#include <utility>

// Reads the fields of a plain struct, so that users need not list them.
namespace tutti::values_internal {

inline constexpr size_t kMaxFields = 24;

struct AnyField {
  template <class T>
  operator T() const&;
};

template <class T, size_t... kIndex>
constexpr bool takes_fields(std::index_sequence<kIndex...>) {
  return requires { T{(void(kIndex), AnyField{})...}; };
}

// The most initialisers that the aggregate accepts, up to one more than we can bind.
template <class T, size_t kCount = kMaxFields + 1>
constexpr size_t field_count() {
  if constexpr (kCount == 0 || takes_fields<T>(std::make_index_sequence<kCount>{})) {
    return kCount;
  } else {
    return field_count<T, kCount - 1>();
  }
}

template <class T>
auto tie_fields(const T& value) {
  constexpr size_t kCount = field_count<T>();
  static_assert(kCount >= 1 && kCount <= kMaxFields,
                "Tutti reads structs of up to 24 fields without base classes or C arrays. Give "
                "this one a member `auto tutti_fields() { return std::tie(a, b, ...); }`.");
#define TUTTI_FIELDS(count, ...)       \
  if constexpr (kCount == (count)) {   \
    const auto& [__VA_ARGS__] = value; \
    return std::tie(__VA_ARGS__);      \
  }
  TUTTI_FIELDS(1, a)
  TUTTI_FIELDS(2, a, b)
  TUTTI_FIELDS(3, a, b, c)
  TUTTI_FIELDS(4, a, b, c, d)
  TUTTI_FIELDS(5, a, b, c, d, e)
  TUTTI_FIELDS(6, a, b, c, d, e, f)
  TUTTI_FIELDS(7, a, b, c, d, e, f, g)
  TUTTI_FIELDS(8, a, b, c, d, e, f, g, h)
  TUTTI_FIELDS(9, a, b, c, d, e, f, g, h, i)
  TUTTI_FIELDS(10, a, b, c, d, e, f, g, h, i, j)
  TUTTI_FIELDS(11, a, b, c, d, e, f, g, h, i, j, k)
  TUTTI_FIELDS(12, a, b, c, d, e, f, g, h, i, j, k, l)
  TUTTI_FIELDS(13, a, b, c, d, e, f, g, h, i, j, k, l, m)
  TUTTI_FIELDS(14, a, b, c, d, e, f, g, h, i, j, k, l, m, n)
  TUTTI_FIELDS(15, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o)
  TUTTI_FIELDS(16, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p)
  TUTTI_FIELDS(17, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q)
  TUTTI_FIELDS(18, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r)
  TUTTI_FIELDS(19, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s)
  TUTTI_FIELDS(20, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t)
  TUTTI_FIELDS(21, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u)
  TUTTI_FIELDS(22, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v)
  TUTTI_FIELDS(23, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w)
  TUTTI_FIELDS(24, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, x)
#undef TUTTI_FIELDS
}

}  // namespace tutti::values_internal
