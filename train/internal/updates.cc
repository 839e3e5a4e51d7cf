#include "tutti/train/internal/updates.h"

#include <ATen/Functions.h>
#include <ATen/Parallel.h>
#include <ATen/core/LegacyTypeDispatch.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "tutti/internal/ops/cpu/threads.h"
#include "tutti/internal/transport/link.h"

namespace tutti::train::internal {
namespace {

using Kernel = c10::function_ref<void(const UpdateLists&, const at::Tensor&)>;

// A thread takes at least so many values at a time, which pays for the call.
constexpr int64_t kValuesInTurn = 1 << 15;

bool same_order(const at::Tensor& a, const at::Tensor& b) {
  for (int64_t axis = 0; axis < a.dim(); ++axis) {
    if (a.size(axis) > 1 && a.stride(axis) != b.stride(axis)) return false;
  }
  return true;
}

at::Tensor made_dense(const at::Tensor& tensor) {
  if (!tensor.is_sparse()) return tensor.to_dense();
  // to_dense() loses a single row whose stride is zero, as sum()'s gradient has.
  return at::sparse_coo_tensor(tensor._indices(),
                               tensor._values().clone(at::MemoryFormat::Contiguous), tensor.sizes())
      .to_dense();
}

void append(const Update& update, UpdateLists& lists) {
  const auto add = [](const at::Tensor& tensor, std::vector<at::Tensor>& list) {
    if (tensor.defined()) list.push_back(tensor.is_complex() ? at::view_as_real(tensor) : tensor);
  };
  add(update.parameter, lists.parameter);
  add(update.gradient, lists.gradient);
  for (size_t i = 0; i < update.moments.size(); ++i) add(update.moments[i], lists.moments[i]);
  add(update.steps, lists.steps);
}

void run_on_device(const std::vector<Update>& updates, const at::Tensor& skip, Kernel kernel) {
  UpdateLists lists;
  for (const Update& update : updates) append(update, lists);
  const at::Tensor flag = transport_internal::move_to(skip, lists.parameter[0].device());
  if (!lists.steps.empty() && flag.defined()) {
    at::_foreach_add_(lists.steps, at::rsub(flag, 1), /*alpha=*/1);
  } else if (!lists.steps.empty()) {
    at::_foreach_add_(lists.steps, 1);
  }
  kernel(lists, flag);
}

// The kernel wakes the threads for each tensor, however small. So it divides only the few that are
// too large for one thread, and the threads take turns at the rest, the largest first.
void run_on_cpu(std::vector<Update>& updates, const at::Tensor& skip, Kernel kernel) {
  if (skip.defined() && skip.item<float>() != 0) return;
  const auto size_of = [](const Update& update) { return update.parameter.numel(); };
  std::ranges::stable_sort(updates, std::greater(), size_of);
  int64_t total = 0;
  for (const Update& update : updates) total += size_of(update);
  const int64_t too_large = std::max(total / at::get_num_threads() / 4, 2 * kValuesInTurn);

  UpdateLists large;
  std::vector<UpdateLists> turns;
  int64_t in_turn = kValuesInTurn;
  for (const Update& update : updates) {
    if (update.steps.defined()) ++*update.steps.data_ptr<float>();
    if (size_of(update) > too_large) {
      append(update, large);
      continue;
    }
    if (in_turn >= kValuesInTurn) {
      turns.emplace_back();
      in_turn = 0;
    }
    append(update, turns.back());
    in_turn += size_of(update);
  }
  if (!large.parameter.empty()) kernel(large, {});
  ops::cpu::for_each_part(std::ssize(turns), [&](int64_t turn) {
    // The intra-op threads do not inherit the caller's modes.
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    kernel(turns[turn], {});
  });
}

}  // namespace

at::Tensor laid_out_for(const at::Tensor& parameter, const at::Tensor& tensor) {
  if (tensor.layout() != at::kStrided) return laid_out_for(parameter, made_dense(tensor));
  const bool dense = parameter.is_non_overlapping_and_dense();
  if (tensor.dtype() == parameter.dtype() && tensor.device() == parameter.device() &&
      !tensor.is_conj() && !tensor.is_neg() &&
      (dense ? same_order(parameter, tensor) : tensor.is_contiguous())) {
    return tensor;
  }
  return at::empty_like(parameter, {},
                        dense ? at::MemoryFormat::Preserve : at::MemoryFormat::Contiguous)
      .copy_(transport_internal::move_to(tensor, parameter.device()));
}

void run_updates(const std::vector<Update>& updates, const at::Tensor& skip, Kernel kernel) {
  // Parameters that share memory go into separate rounds, so that both updates arrive.
  std::unordered_map<const void*, int> rounds;
  std::map<std::tuple<int, c10::DeviceType, c10::DeviceIndex, at::ScalarType>, std::vector<Update>>
      alike;
  std::vector<std::pair<at::Tensor, at::Tensor>> copies;
  for (Update update : updates) {
    const at::Tensor own = update.weight;
    if (own.numel() == 0) continue;
    if (!own.is_inference()) own.unsafeGetTensorImpl()->bump_version();
    update.parameter = laid_out_for(update.parameter, update.parameter);
    if (!update.parameter.is_same(own)) copies.emplace_back(own, update.parameter);
    update.gradient = laid_out_for(update.parameter, update.gradient);
    const c10::Device device = own.device();
    const at::ScalarType type = update.parameter.scalar_type();
    alike[{rounds[own.const_data_ptr()]++, device.type(), device.index(), type}].push_back(
        std::move(update));
  }
  for (auto& [kind, list] : alike) {
    if (list[0].parameter.is_cpu()) {
      run_on_cpu(list, skip, kernel);
    } else {
      run_on_device(list, skip, kernel);
    }
  }
  for (const auto& [own, copy] : copies) own.copy_(copy);
}

}  // namespace tutti::train::internal
