#include "tutti/train/internal/batches.h"

#include <ATen/Functions.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/StringUtil.h>

#include <stdexcept>

#include "tutti/internal/base/errors.h"
#include "tutti/internal/base/seeds.h"

namespace tutti::train::internal {
namespace {

std::string form_of(const at::Tensor& tensor) {
  if (!tensor.defined()) return "no tensor";
  return c10::str(tensor.scalar_type(), tensor.sizes(), " on ", tensor.device());
}

bool same_form(const at::Tensor& a, const at::Tensor& b) {
  if (!a.defined() || !b.defined()) return a.defined() == b.defined();
  return a.sizes() == b.sizes() && a.dtype() == b.dtype() && a.device() == b.device();
}

}  // namespace

at::Tensor ItemParts::tensor(const at::Tensor& tensor) {
  tensors.push_back(tensor);
  paths.push_back(path());
  return tensor;
}

void ItemParts::see_number() {
  throw std::invalid_argument("the loader cannot stack item" + path() +
                              ", a plain number: make it a tensor, or pass a collate function");
}

std::vector<at::Tensor> stack_parts(const std::vector<ItemParts>& items,
                                    const std::vector<int64_t>& numbers) {
  const ItemParts& first = items.front();
  const auto misfit = [&](size_t row, const std::string& where, const std::string& theirs,
                          const std::string& ours) {
    return std::runtime_error(c10::str("the loader cannot stack item ", numbers[row], where,
                                       ", which has ", theirs, ", on item ", numbers[0],
                                       ", which has ", ours, ": pass a collate function"));
  };
  for (size_t row = 1; row < items.size(); ++row) {
    if (items[row].paths != first.paths || items[row].rest != first.rest)
      throw misfit(row, "", items[row].rest, first.rest);
  }
  std::vector<at::Tensor> stacked;
  for (size_t i = 0; i < first.tensors.size(); ++i) {
    std::vector<at::Tensor> rows;
    for (const ItemParts& item : items) {
      if (!same_form(item.tensors[i], first.tensors[i]))
        throw misfit(rows.size(), first.paths[i], form_of(item.tensors[i]), form_of(rows[0]));
      rows.push_back(item.tensors[i]);
    }
    if (!rows[0].defined()) {
      stacked.emplace_back();
    } else {
      stacked.push_back(numbers.empty() ? rows[0].unsqueeze(0).slice(0, 0, 0) : at::stack(rows));
    }
  }
  return stacked;
}

at::Tensor pinned_for(c10::Device device, const at::Tensor& tensor) {
  if (!tensor.defined() || !tensor.is_cpu() || tensor.layout() != at::kStrided) return tensor;
  // Or a rank would open the first GPU, which may be another's.
  const c10::DeviceGuard guard(device);
  return tensor.pin_memory();
}

uint64_t item_seed(uint64_t seed, int64_t epoch, int64_t item) {
  return base_internal::derive_seed(base_internal::derive_seed(seed, epoch), item);
}

// No item is in two batches of an epoch.
uint64_t batch_seed(uint64_t seed, int64_t epoch, const std::vector<int64_t>& items) {
  return base_internal::mix_seed(item_seed(seed, epoch, items.empty() ? -1 : items.front()));
}

void blame_items(const char* action, const std::vector<int64_t>& numbers) {
  std::throw_with_nested(std::runtime_error(c10::str(
      "the loader cannot ", action, numbers.size() == 1 ? " item " : " the items ",
      c10::Join(", ", numbers), ": ", base_internal::message_of(std::current_exception()))));
}

}  // namespace tutti::train::internal
