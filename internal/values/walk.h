#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/scalar_tensor.h>
#include <torch/data/example.h>

#include <array>
#include <complex>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include "tutti/internal/values/fields.h"
#include "tutti/internal/values/visitor.h"

// Copies a nested value, passing each tensor through a Visitor.
namespace tutti::values_internal {

// Flags for walk().
inline constexpr int kKeepType = 1;     // Markers stay, as they must in a struct's fields.
inline constexpr int kAllowOpaque = 2;  // Classes that we cannot look into are copied.
inline constexpr int kNumbers = 4;      // Numbers are visited as 0-d tensors.

template <class T, template <class...> class Template>
inline constexpr bool kIs = false;
template <template <class...> class Template, class... Ts>
inline constexpr bool kIs<Template<Ts...>, Template> = true;

template <class T>
inline constexpr bool kIsArray = false;
template <class T, size_t kSize>
inline constexpr bool kIsArray<std::array<T, kSize>> = true;

template <class T, class... Ts>
concept OneOf = (std::is_same_v<T, Ts> || ...);

template <class T>
concept Plain = std::is_arithmetic_v<T> || std::is_enum_v<T> || std::is_empty_v<T> ||
                OneOf<T, std::string, std::string_view, const char*, std::nullptr_t, c10::Device,
                      c10::Scalar, std::complex<float>, std::complex<double>>;

// Equal values, and only those, get equal text.
template <class T>
std::string to_text(const T& value) {
  if constexpr (std::is_floating_point_v<T>) {
    return number_text(static_cast<double>(value));
  } else if constexpr (std::is_integral_v<T>) {
    return std::to_string(value);
  } else if constexpr (std::is_enum_v<T>) {
    return std::to_string(static_cast<std::underlying_type_t<T>>(value));
  } else if constexpr (std::is_same_v<T, const char*>) {
    return value ? to_text(std::string_view(value)) : "null";
  } else if constexpr (OneOf<T, std::string, std::string_view>) {
    return '"' + std::string(value) + '"';
  } else if constexpr (std::is_same_v<T, c10::Device>) {
    return value.str();
  } else if constexpr (std::is_same_v<T, c10::Scalar>) {
    return to_text(value.toComplexDouble().real()) + "," + to_text(value.toComplexDouble().imag());
  } else if constexpr (kIs<T, std::complex>) {
    return to_text(value.real()) + "," + to_text(value.imag());
  } else if constexpr (kIs<T, std::pair> || kIs<T, std::tuple>) {
    return std::apply(
        [](const auto&... item) { return ((to_text(item) + ",") + ... + std::string()); }, value);
  } else {
    return "a value";
  }
}

template <int kFlags, class V, class T>
auto walk(V& visitor, const T& value);

template <int kFlags, class V, class T>
using Walked = decltype(walk<kFlags>(std::declval<V&>(), std::declval<const T&>()));

template <int kFlags, class V, class T>
auto walk_at(V& visitor, std::string step, const T& value) {
  const Visitor::Step entered(visitor, std::move(step));
  return walk<kFlags>(visitor, value);
}

template <int kFlags, class V, class Tuple>
auto walk_tuple(V& visitor, const Tuple& tuple, const char* open, const char* close) {
  return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    // Braces fix the order of evaluation.
    return std::tuple<
        Walked<kFlags, V, std::remove_cvref_t<std::tuple_element_t<kIndex, Tuple>>>...>{
        walk_at<kFlags>(visitor, open + std::to_string(kIndex) + close,
                        std::get<kIndex>(tuple))...};
  }(std::make_index_sequence<std::tuple_size_v<Tuple>>{});
}

// T itself if its items keep their type, so that allocators and comparators survive.
template <class T, class Item, class NewItem, class Rebuilt>
using SameOr = std::conditional_t<std::is_same_v<Item, NewItem>, T, Rebuilt>;

template <int kFlags, class V, template <class...> class Sequence, class Item, class... Rest>
auto walk_sequence(V& visitor, const Sequence<Item, Rest...>& items) {
  using NewItem = Walked<kFlags, V, Item>;
  visitor.note([&] { return std::to_string(items.size()) + " items"; });
  SameOr<Sequence<Item, Rest...>, Item, NewItem, Sequence<NewItem>> result;
  for (const Item& item : items) {
    result.push_back(walk_at<kFlags>(visitor, "[" + std::to_string(result.size()) + "]", item));
  }
  return result;
}

template <int kFlags, class V, template <class...> class Map, class Key, class Item, class... Rest>
auto walk_map(V& visitor, const Map<Key, Item, Rest...>& items) {
  using NewItem = Walked<kFlags, V, Item>;
  // Equal hash maps may iterate differently, so visit the keys in the order of their text.
  std::multimap<std::string, const std::pair<const Key, Item>*> entries;
  for (const auto& entry : items) entries.emplace(to_text(entry.first), &entry);
  visitor.note([&] {
    std::string keys = "the keys";
    for (const auto& entry : entries) keys += " " + entry.first;
    return entries.empty() ? "no keys" : keys;
  });
  SameOr<Map<Key, Item, Rest...>, Item, NewItem, Map<Key, NewItem>> result;
  for (const auto& [text, entry] : entries) {
    result.emplace(entry->first, walk_at<kFlags>(visitor, "[" + text + "]", entry->second));
  }
  return result;
}

template <int kFlags, class V, class T>
auto walk(V& visitor, const T& value) {
  if constexpr (std::is_same_v<T, at::Tensor>) {
    return visitor.tensor(value);
  } else if constexpr (std::is_array_v<T> && std::is_same_v<std::remove_extent_t<T>, char>) {
    return walk<kFlags>(visitor, static_cast<const char*>(value));
  } else if constexpr (std::is_arithmetic_v<T> && (kFlags & kNumbers) != 0) {
    static_assert(!std::is_same_v<T, bool>, "A bool cannot hold a total. Convert it to int.");
    using Wide = std::conditional_t<std::is_integral_v<T>, int64_t, double>;
    const auto number =
        at::scalar_tensor(static_cast<Wide>(value), c10::CppTypeToScalarType<Wide>::value);
    return static_cast<T>(visitor.tensor(number).template item<Wide>());
  } else if constexpr (Plain<T>) {
    if constexpr (std::is_arithmetic_v<T>) visitor.see_number();
    visitor.note([&] { return to_text(value); });
    return value;
  } else if constexpr (requires { typename T::TuttiMarker; }) {
    return value.template tutti_walk<kFlags>(visitor);
  } else if constexpr (std::is_same_v<T, c10::IValue>) {
    return walk_ivalue(visitor, value);
  } else if constexpr (kIs<T, std::optional>) {
    visitor.note([&] { return std::string(value ? "a value" : "no value"); });
    std::optional<Walked<kFlags, V, typename T::value_type>> result;
    if (value) result.emplace(walk<kFlags>(visitor, *value));
    return result;
  } else if constexpr (kIs<T, std::tuple>) {
    return walk_tuple<kFlags>(visitor, value, "[", "]");
  } else if constexpr (kIs<T, std::pair>) {
    auto [first, second] = walk_tuple<kFlags>(visitor, value, "[", "]");
    return std::pair(std::move(first), std::move(second));
  } else if constexpr (kIsArray<T>) {
    using Result = std::array<Walked<kFlags, V, typename T::value_type>, std::tuple_size_v<T>>;
    return std::apply([](auto&&... item) { return Result{std::forward<decltype(item)>(item)...}; },
                      walk_tuple<kFlags>(visitor, value, "[", "]"));
  } else if constexpr (kIs<T, std::vector> || kIs<T, std::deque> || kIs<T, std::list>) {
    return walk_sequence<kFlags>(visitor, value);
  } else if constexpr (kIs<T, std::map> || kIs<T, std::unordered_map>) {
    return walk_map<kFlags>(visitor, value);
  } else if constexpr (kIs<T, std::set>) {
    walk<kFlags>(visitor, std::vector(value.begin(), value.end()));
    return value;
  } else if constexpr (kIs<T, std::variant>) {
    visitor.note([&] { return "alternative " + std::to_string(value.index()); });
    return std::visit([&](const auto& item) { return T(walk<kFlags | kKeepType>(visitor, item)); },
                      value);
  } else if constexpr (requires(T copy) { copy.tutti_fields(); }) {
    T copy = value;
    copy.tutti_fields() =
        walk_tuple<kFlags | kKeepType>(visitor, copy.tutti_fields(), ".field", "");
    return copy;
  } else if constexpr (kIs<T, torch::data::Example>) {
    T copy = value;
    copy.data = walk_at<kFlags | kKeepType>(visitor, ".data", value.data);
    if constexpr (requires { value.target; }) {
      copy.target = walk_at<kFlags | kKeepType>(visitor, ".target", value.target);
    }
    return copy;
  } else if constexpr (std::is_aggregate_v<T> && std::is_class_v<T> &&
                       std::is_move_assignable_v<T>) {
    // One that cannot be assigned may hold references, which a rebuilt copy would leave dangling.
    return std::apply([](auto&&... field) { return T{std::forward<decltype(field)>(field)...}; },
                      walk_tuple<kFlags | kKeepType>(visitor, tie_fields(value), ".field", ""));
  } else {
    static_assert((kFlags & kAllowOpaque) != 0,
                  "Tutti cannot look into this type, so it might hide tensors. Wrap the value in "
                  "dp::shared(...) to hand it whole to every replica, or make it a plain struct "
                  "without const or reference fields, "
                  "or give it a member `auto tutti_fields() { return std::tie(a, b, ...); }`.");
    return value;
  }
}

}  // namespace tutti::values_internal
