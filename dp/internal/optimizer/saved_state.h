#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <string>

#include "tutti/dp/internal/optimizer/fields.h"

// The one form in which an optimizer's state is saved: by parameter, with nothing of replicas,
// ranks or the parameters' order.
namespace tutti::dp::internal {

struct SavedParameter {
  static constexpr int64_t kLeftOut = -1;

  // The type and sizes, as in "Float[3, 4]".
  std::string shape;
  // The index of its group.
  int64_t group = kLeftOut;
  // Its group's. If there are none, the group keeps what it has.
  Fields options = {};
  // Such as "exp_avg". Empty before its first step.
  Fields state = {};
  // For an optimizer whose archive is not laid out as LibTorch's are: `state` is all of it.
  bool opaque = false;
};

// By the parameters' names.
using SavedState = std::map<std::string, SavedParameter>;

std::string shape_of(const at::Tensor& tensor);

// Whether an optimizer's archive has the layout of LibTorch's own.
bool has_stock_layout(const Fields& archive);

// From the archive of an optimizer that has one parameter, and back. `shape` and `group` stay.
void read_sole_parameter(const Fields& archive, SavedParameter& parameter);
Fields archive_of_sole(const SavedParameter& parameter);

// Throws std::invalid_argument, with the reason why a state cannot be loaded.
[[noreturn]] void refuse_state(const std::string& reason);

}  // namespace tutti::dp::internal
