#include "tutti/train/internal/python/nesting.h"

#include <ATen/core/jit_type.h>

#include <algorithm>
#include <utility>

#include "tutti/internal/base/require.h"

namespace tutti::train::internal {
namespace {

using base_internal::require;

// Null unless the container's children have names.
io::Json keys_of(const io::Json& node, const Nesting::Fields& fields) {
  const io::Json& context = node.at("context");
  if (node.at("type") == "collections.namedtuple") return fields(context.get<std::string>());
  if (context.is_object()) return context.value("dict_context", io::Json());
  if (!context.is_string() || !context.get<std::string>().starts_with('[')) return nullptr;
  const io::Json keys = io::parse_json(context.get<std::string>());
  // A dataclass lists the fields that have values, and then the others.
  return !keys.empty() && keys[0].is_array() ? keys[0] : keys;
}

Nesting read_nesting(const io::Json& node, const Nesting::Fields& fields) {
  Nesting nesting;
  if (node.at("type").is_null()) return nesting;
  nesting.leaf_count = 0;
  for (const io::Json& child : node.at("children_spec")) {
    nesting.children.push_back(read_nesting(child, fields));
    nesting.leaf_count += nesting.children.back().leaf_count;
  }
  const io::Json keys = keys_of(node, fields);
  const auto all_are = [&](auto is_kind) {
    return keys.is_array() && keys.size() == nesting.children.size() &&
           std::all_of(keys.begin(), keys.end(), std::mem_fn(is_kind));
  };
  const bool has_texts = all_are(&io::Json::is_string);
  const bool has_numbers = all_are(&io::Json::is_number_integer);
  nesting.kind = has_texts || has_numbers             ? Nesting::Kind::kDict
                 : node.at("type") == "builtins.list" ? Nesting::Kind::kList
                                                      : Nesting::Kind::kTuple;
  for (size_t i = 0; i < nesting.children.size(); ++i) {
    if (has_texts) {
      nesting.keys.emplace_back(keys[i].get<std::string>());
    } else {
      nesting.keys.emplace_back(has_numbers ? keys[i].get<int64_t>() : static_cast<int64_t>(i));
    }
  }
  return nesting;
}

// So that toTensorVector() and the like work.
c10::TypePtr item_type(const std::vector<c10::IValue>& items) {
  if (std::ranges::all_of(items, &c10::IValue::isTensor)) return c10::TensorType::get();
  return c10::AnyType::get();
}

}  // namespace

std::string key_text(const c10::IValue& key) {
  return key.isString() ? key.toStringRef() : c10::str(key);
}

Nesting Nesting::parse(const std::string& text, const Fields& fields) {
  const io::Json spec = io::parse_json(text);
  require(spec.at(0) == 1, "it nests its values by an unknown protocol");
  return read_nesting(spec.at(1), fields);
}

void Nesting::list_paths(const std::vector<std::string>& start,
                         std::vector<std::vector<std::string>>& paths) const {
  if (kind == Kind::kLeaf) paths.push_back(start);
  for (size_t i = 0; i < children.size(); ++i) {
    std::vector<std::string> path = start;
    path.push_back(key_text(keys[i]));
    children[i].list_paths(path, paths);
  }
}

void Nesting::flatten(const c10::IValue& value, const std::string& name,
                      std::vector<c10::IValue>& leaves) const {
  if (kind == Kind::kLeaf) return leaves.push_back(value);
  std::vector<c10::IValue> items;
  if (kind == Kind::kDict) {
    const auto has = [&](const c10::IValue& key) { return value.toGenericDict().contains(key); };
    require(value.isGenericDict() && value.toGenericDict().size() == keys.size() &&
                std::ranges::all_of(keys, has),
            "the input '", name, "' must be a c10::Dict with just the keys ",
            c10::Join(", ", keys));
    for (const c10::IValue& key : keys) items.push_back(value.toGenericDict().at(key));
  } else {
    if (value.isTuple()) items = value.toTupleRef().elements().vec();
    if (value.isList()) items = value.toListRef().vec();
    require((value.isTuple() || value.isList()) && items.size() == children.size(), "the input '",
            name, "' must be a list or a tuple of ", children.size(), " items");
  }
  for (size_t i = 0; i < children.size(); ++i)
    children[i].flatten(items[i], name + "." + key_text(keys[i]), leaves);
}

c10::IValue Nesting::build(std::span<c10::IValue>& leaves) const {
  if (kind == Kind::kLeaf) return std::move(std::exchange(leaves, leaves.subspan(1)).front());
  std::vector<c10::IValue> items;
  items.reserve(children.size());
  for (const Nesting& child : children) items.push_back(child.build(leaves));
  if (kind == Kind::kTuple) return c10::ivalue::Tuple::create(std::move(items));
  if (kind == Kind::kList) {
    c10::impl::GenericList list(item_type(items));
    for (c10::IValue& item : items) list.push_back(std::move(item));
    return list;
  }
  c10::impl::GenericDict dict(keys.empty() ? c10::StringType::get() : keys[0].type(),
                              item_type(items));
  for (size_t i = 0; i < items.size(); ++i) dict.insert(keys[i], std::move(items[i]));
  return dict;
}

}  // namespace tutti::train::internal
