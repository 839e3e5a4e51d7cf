#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "tutti/internal/values/walk.h"

// What the loader does to items and batches. Both are nested values, so the templates only find
// their tensors, and the work is in the functions.
namespace tutti::train::internal {

// An item's tensors in order, and a description of the rest of it.
class ItemParts final : public values_internal::Visitor {
 public:
  at::Tensor tensor(const at::Tensor& tensor) override;
  void see_number() override;

  std::vector<at::Tensor> tensors;
  std::vector<std::string> paths;
  std::string rest;

 private:
  bool wants_notes() const override { return true; }
  void take_note(const std::string& text) override { rest += text + "; "; }
};

class Replacer final : public values_internal::Visitor {
 public:
  explicit Replacer(std::function<at::Tensor(const at::Tensor&)> replace)
      : replace_(std::move(replace)) {}
  at::Tensor tensor(const at::Tensor& tensor) override { return replace_(tensor); }

 private:
  std::function<at::Tensor(const at::Tensor&)> replace_;
};

template <class Value>
Value replace_tensors(const Value& value, std::function<at::Tensor(const at::Tensor&)> replace) {
  Replacer replacer(std::move(replace));
  return values_internal::walk<values_internal::kKeepType | values_internal::kAllowOpaque>(replacer,
                                                                                           value);
}

// One tensor for each of an item's, with a row for each of `numbers`. Without numbers, the one
// item only gives the shapes. Throws std::runtime_error, naming an item, if they differ in form.
std::vector<at::Tensor> stack_parts(const std::vector<ItemParts>& items,
                                    const std::vector<int64_t>& numbers);

template <class Item>
Item stack_items(const std::vector<Item>& items, const std::vector<int64_t>& numbers) {
  std::vector<ItemParts> parts(items.size());
  for (size_t i = 0; i < items.size(); ++i)
    values_internal::walk<values_internal::kKeepType>(parts[i], items[i]);
  const std::vector<at::Tensor> stacked = stack_parts(parts, numbers);
  size_t next = 0;
  return replace_tensors(items.front(), [&](const at::Tensor&) { return stacked[next++]; });
}

// In memory that `device` can copy from without the host. Other tensors come back as they are.
at::Tensor pinned_for(c10::Device device, const at::Tensor& tensor);

// For the draws that read an item, and for those that collate a batch of items.
uint64_t item_seed(uint64_t seed, int64_t epoch, int64_t item);
uint64_t batch_seed(uint64_t seed, int64_t epoch, const std::vector<int64_t>& items);

// Call it in a handler. Throws std::runtime_error with the items' numbers, and nests the cause.
[[noreturn]] void blame_items(const char* action, const std::vector<int64_t>& numbers);

}  // namespace tutti::train::internal
