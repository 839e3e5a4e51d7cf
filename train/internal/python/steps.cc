#include "tutti/train/internal/python/steps.h"

#include <ATen/ScalarOps.h>
#include <ATen/autocast_mode.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "tutti/dp/models/whole_batch.h"
#include "tutti/train/autocast.h"

namespace tutti::train::internal {
namespace {

using Values = std::vector<c10::IValue>;

bool is_autocast(const Setting& setting) {
  return at::autocast::is_autocast_available(setting.device.type()) &&
         at::autocast::is_autocast_enabled(setting.device.type());
}

double within_range(double limit, const Setting& setting) {
  double most = std::min(std::abs(limit), largest_of(setting.type));
  if (is_autocast(setting))
    most = std::min(most, largest_of(at::autocast::get_autocast_dtype(setting.device.type())));
  return std::copysign(most, limit);
}

c10::IValue read_operand(const Operand& operand, const Values& values, const Setting& setting) {
  switch (operand.kind) {
    case Operand::Kind::kConstant:
      return operand.constant;
    case Operand::Kind::kValue:
      return as_argument(values[operand.value], *operand.type);
    case Operand::Kind::kDevice:
      return setting.device;
    case Operand::Kind::kType:
      return setting.follow(operand.constant.toScalarType());
    case Operand::Kind::kLimit:
      return as_argument(within_range(operand.constant.toDouble(), setting), *operand.type);
    case Operand::Kind::kList:
      break;
  }
  c10::impl::GenericList list(operand.type);
  list.reserve(operand.items.size());
  for (const Operand& item : operand.items) list.push_back(read_operand(item, values, setting));
  return list;
}

template <class Change>
void change_floats(Values& stack, const Change& change) {
  for (c10::IValue& value : stack) {
    if (value.isTensorList()) {
      Values items = value.toListRef().vec();
      change_floats(items, change);
      for (size_t i = 0; i < items.size(); ++i) value.toList().set(i, items[i]);
    } else if (value.isTensor() && value.toTensor().defined() && value.toTensor().dim() > 0 &&
               value.toTensor().is_floating_point()) {
      value = change(value.toTensor());
    }
  }
}

// In Python, `.to(x.dtype)` would have made the types agree. The graph has float32 in its place.
void match_types(const Step& step, Values& stack, const Setting& setting) {
  c10::ScalarType type = setting.type;
  if (step.written) {
    if (!stack[*step.written].isTensor()) return;
    type = stack[*step.written].toTensor().scalar_type();
    if (!c10::isFloatingType(type)) return;
  } else {
    bool has_type = false;
    if (!setting.is_narrowed()) return;
    change_floats(stack, [&](const at::Tensor& tensor) {
      has_type |= tensor.scalar_type() == type;
      return tensor;
    });
    if (!has_type) return;
  }
  change_floats(stack, [&](const at::Tensor& tensor) { return tensor.to(type); });
}

Values after(Values& stack, size_t count) {
  return {std::make_move_iterator(stack.begin() + static_cast<ptrdiff_t>(count)),
          std::make_move_iterator(stack.end())};
}

// Replaces the operands on the stack with the results.
void perform(const Step& step, Values& stack, const Setting& setting) {
  if (step.handle) {
    // Python's own check is not in the graph, and the running variance would become NaN.
    if (step.is_training_batch_norm && !dp::models::is_batch_norm_intercepted()) {
      const at::Tensor& input = stack[0].toTensor();
      TORCH_CHECK(input.numel() != input.size(1),
                  "BatchNorm cannot train on one value for each channel, in shape ", input.sizes());
    }
    if (step.needs_one_type && (setting.is_narrowed() || is_autocast(setting)))
      match_types(step, stack, setting);
    step.handle->callBoxed(stack);
  } else if (step.kind == Step::Kind::kArithmetic) {
    std::vector<c10::Scalar> numbers;
    for (const c10::IValue& value : stack) numbers.push_back(value.toScalar());
    stack = {step.arithmetic(numbers)};
  } else if (step.kind == Step::Kind::kGradMode) {
    const at::AutoGradMode mode(stack.at(0).toBool());
    stack = run_block(step.blocks.at(0), after(stack, 1), setting);
  } else if (step.kind == Step::Kind::kAutocast) {
    // The device's type, the precision, whether it is on, and whether it caches.
    const c10::ScalarType usual = at::autocast::get_autocast_dtype(setting.device.type());
    const c10::ScalarType type = stack.at(1).isNone() ? usual : stack[1].toScalarType();
    const Autocast autocast(setting.device.type(), stack.at(2).toBool() ? type : c10::kFloat);
    stack = run_block(step.blocks.at(0), after(stack, 4), setting);
  } else {
    const c10::IValue& test = stack.at(0);
    const bool holds = test.isTensor() ? test.toTensor().is_nonzero() : test.toScalar().toBool();
    stack = run_block(step.blocks.at(holds ? 0 : 1), after(stack, 1), setting);
  }
}

void keep_results(const Step& step, Values& stack, Values& values) {
  TORCH_CHECK(stack.size() >= step.results.size(), "it gave too few results");
  for (size_t i = 0; i < step.results.size(); ++i) {
    const auto& [places, is_list] = step.results[i];
    if (is_list) {
      const auto items = stack[i].toListRef();
      TORCH_CHECK(items.size() == places.size(), "it gave ", items.size(), " tensors, and ",
                  places.size(), " when it was exported");
      for (size_t n = 0; n < items.size(); ++n) values[places[n]] = items[n];
    } else if (!places.empty()) {
      values[places[0]] = std::move(stack[i]);
    }
  }
}

}  // namespace

c10::IValue as_argument(c10::IValue value, const c10::Type& type) {
  if (value.isTensor() || !value.isScalar()) return value;
  const c10::TypeKind kind =
      type.kind() == c10::TypeKind::OptionalType ? type.containedType(0)->kind() : type.kind();
  if (kind == c10::TypeKind::TensorType) return at::native::wrapped_scalar_tensor(value.toScalar());
  if (kind == c10::TypeKind::FloatType) return value.toScalar().toDouble();
  if (kind == c10::TypeKind::BoolType) return value.toScalar().toBool();
  if (kind == c10::TypeKind::IntType && value.isBool()) return value.toScalar().toLong();
  return value;
}

double largest_of(c10::ScalarType type) {
  if (type == c10::kHalf) return std::numeric_limits<c10::Half>::max();
  if (type == c10::kBFloat16) return std::numeric_limits<c10::BFloat16>::max();
  if (type == c10::kFloat) return std::numeric_limits<float>::max();
  return std::numeric_limits<double>::max();
}

Values run_block(const Block& block, Values inputs, const Setting& setting) {
  TORCH_CHECK(inputs.size() == block.input_count, "a graph got another number of inputs");
  Values values = std::move(inputs), stack;
  values.resize(block.value_count);
  for (const Step& step : block.steps) {
    try {
      for (const Operand& each : step.operands)
        stack.push_back(read_operand(each, values, setting));
      for (const size_t place : step.last_uses) values[place] = {};
      perform(step, stack, setting);
      keep_results(step, stack, values);
    } catch (c10::Error& error) {
      error.add_context(step.origin);
      throw;
    }
    for (const size_t place : step.unused) values[place] = {};
    stack.clear();
  }
  for (const Operand& each : block.outputs) stack.push_back(read_operand(each, values, setting));
  return stack;
}

}  // namespace tutti::train::internal
