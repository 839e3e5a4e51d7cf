#pragma once

#include <ATen/core/ivalue.h>

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "tutti/internal/io/json.h"

namespace tutti::train::internal {

// How Python nests the flat inputs or outputs of an exported graph.
struct Nesting {
  enum class Kind : uint8_t { kLeaf, kTuple, kList, kDict };
  // Gives the fields of a named tuple's type.
  using Fields = std::function<std::vector<std::string>(const std::string&)>;

  // From PyTorch's text for a TreeSpec. A class with named fields becomes a dict.
  static Nesting parse(const std::string& text, const Fields& fields);

  // Each leaf's keys, after `start`.
  void list_paths(const std::vector<std::string>& start,
                  std::vector<std::vector<std::string>>& paths) const;
  // Appends the leaves of `value`. Throws std::invalid_argument if it is nested otherwise.
  void flatten(const c10::IValue& value, const std::string& name,
               std::vector<c10::IValue>& leaves) const;
  // Uses up the first of `leaves`.
  c10::IValue build(std::span<c10::IValue>& leaves) const;

  Kind kind = Kind::kLeaf;
  std::vector<Nesting> children;
  // One for each child. In a tuple or a list it is the child's place.
  std::vector<c10::IValue> keys;
  size_t leaf_count = 1;
};

// A key without quotes.
std::string key_text(const c10::IValue& key);

}  // namespace tutti::train::internal
