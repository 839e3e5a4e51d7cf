#include "tutti/device/internal/sim/fallback.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty_strided.h>
#include <c10/core/DeviceGuard.h>

#include <algorithm>
#include <cstring>
#include <exception>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "tutti/device/internal/sim/call.h"
#include "tutti/device/internal/sim/host_scope.h"
#include "tutti/device/internal/sim/memory.h"
#include "tutti/device/internal/sim/scheduler.h"
#include "tutti/device/internal/sim/tensors.h"

namespace tutti::device::sim::internal {
namespace {

using torch::jit::Stack;

bool has_mask(const c10::IValue& indices) {
  return std::ranges::any_of(indices.toListRef(), [](const c10::IValue& index) {
    return index.isTensor() && index.toTensor().defined() &&
           (index.toTensor().scalar_type() == at::kBool ||
            index.toTensor().scalar_type() == at::kByte);
  });
}

// Whether the host needs the operands' values, for a result or for a result's shape.
bool makes_host_wait(const c10::OperatorHandle& op, const Stack& arguments) {
  const std::string_view name = op.schema().name();
  if (name == "aten::index") return has_mask(arguments[1]);
  if (name == "aten::repeat_interleave") return arguments[1].isNone();
  const auto is_tensors = [](const c10::Argument& result) {
    return result.type()->isSubtypeOf(*c10::OptionalType::ofTensor()) ||
           result.type()->isSubtypeOf(*c10::ListType::ofTensors());
  };
  return name == "aten::_unique" || op.hasTag(at::Tag::dynamic_output_shape) ||
         op.hasTag(at::Tag::data_dependent_output) ||
         !std::ranges::all_of(op.schema().returns(), is_tensors);
}

// Random operators must draw once and in program order. The others named here may crash, print or
// loop on the NaN that stands in for values not yet computed.
bool can_rehearse(const c10::FunctionSchema& schema) {
  const auto is_named = [&](std::string_view part) {
    return schema.name().find(part) != std::string::npos;
  };
  return !schema.argumentIndexWithName("generator") && !is_named("grid_sampler") &&
         !is_named("fractional_max_pool") && (!is_named("linalg_") || is_named("vector_norm"));
}

at::Tensor copy_with_same_strides(const at::Tensor& tensor) {
  const at::Tensor copy = at::empty_strided(tensor.sizes(), tensor.strides(), tensor.options());
  if (tensor.numel() > 0) {
    std::memcpy(copy.data_ptr(), tensor.const_data_ptr(), copy.storage().nbytes());
  }
  return copy;
}

// One run of the CPU kernel.
struct Run {
  // For the call's operands.
  std::vector<at::Tensor> stand_ins;
  // The arguments, and then the results.
  Stack stack;

  Run(const Call& call, std::vector<at::Tensor> tensors)
      : stand_ins(std::move(tensors)), stack(call.host_arguments(stand_ins)) {}
};

// Runs the kernel on whatever the memory holds now, changing nothing, to learn the results' shapes.
// Empty if it fails, which may be for want of the true values.
std::optional<Run> rehearse(const c10::OperatorHandle& op, const Call& call) {
  const HostScope scope;
  std::vector<at::Tensor> stand_ins = call.host_views();
  for (size_t i = 0; i < stand_ins.size(); ++i) {
    if (call.operands()[i].written) stand_ins[i] = copy_with_same_strides(stand_ins[i]);
  }
  Run run(call, std::move(stand_ins));
  try {
    op.callBoxed(run.stack);
  } catch (const std::exception&) {
    return std::nullopt;
  }
  return run;
}

// The device's side of a call's results.
class Results {
 public:
  // Resizes `out` arguments and allocates new results, to match a finished run.
  Results(const Call& call, const Run& run) {
    const std::vector<Call::Operand>& operands = call.operands();
    for (size_t i = 0; i < operands.size(); ++i) {
      const at::Tensor& tensor = operands[i].tensor;
      const at::Tensor& host = run.stand_ins[i];
      if (tensor.sizes() != host.sizes() || tensor.strides() != host.strides()) {
        set_geometry(tensor, host.sizes(), host.strides());
      }
    }
    const auto to_device = [&](const at::Tensor& result) {
      for (size_t i = 0; i < operands.size(); ++i) {
        if (operands[i].written && run.stand_ins[i].is_same(result)) {
          return tensors_.emplace_back(operands[i].tensor);
        }
      }
      return tensors_.emplace_back(allocate_like(result));
    };
    for (const c10::IValue& value : run.stack) values_.push_back(map_tensors(value, to_device));
  }

  const Stack& values() const { return values_; }
  const std::vector<at::Tensor>& tensors() const { return tensors_; }

 private:
  Stack values_;
  std::vector<at::Tensor> tensors_;
};

// Host views of the memory that a run's results must end up in.
class Targets {
 public:
  Targets(const Call& call, const Results& results) {
    for (const at::Tensor& tensor : results.tensors()) results_.push_back(host_view(tensor));
    for (const Call::Operand& operand : call.operands()) {
      operands_.push_back(operand.written ? host_view(operand.tensor) : at::Tensor());
    }
  }

  void fill(const Run& run) const {
    for (size_t i = 0; i < operands_.size(); ++i) {
      if (operands_[i].defined()) store(operands_[i], run.stand_ins[i]);
    }
    size_t next = 0;
    for (const c10::IValue& value : run.stack) {
      map_tensors(value, [&](const at::Tensor& result) {
        store(results_.at(next++), result);
        return result;
      });
    }
  }

 private:
  // A written operand is in place already, unless the kernel had to enlarge it.
  static void store(const at::Tensor& target, const at::Tensor& result) {
    TORCH_CHECK(target.sizes() == result.sizes(), "an operator's shape depends on its data, which ",
                "simulated devices did not foresee: ", target.sizes(), " became ", result.sizes());
    if (target.numel() > 0 && target.const_data_ptr() != result.const_data_ptr()) {
      target.copy_(result);
    }
  }

  std::vector<at::Tensor> results_;
  std::vector<at::Tensor> operands_;
};

Stack run_later(const c10::OperatorHandle& op, const Call& call, const Run& rehearsal) {
  const Results results(call, rehearsal);
  const Point point = scheduler().enqueue(
      current_stream(call.device()),
      [op, run = Run(call, call.host_views()), targets = Targets(call, results)]() mutable {
        op.callBoxed(run.stack);
        targets.fill(run);
      });
  for (const Call::Operand& operand : call.operands()) {
    note_use(operand.tensor.storage().data_ptr(), point);
  }
  return results.values();
}

Stack run_now(const c10::OperatorHandle& op, const Call& call) {
  const c10::Stream stream = current_stream(call.device());
  scheduler().flush(stream);
  Run run(call, call.host_views());
  {
    const HostScope scope;
    op.callBoxed(run.stack);
  }
  const Results results(call, run);
  // Enlarging an `out` argument queues a copy of its old contents.
  scheduler().flush(stream);
  const HostScope scope;
  Targets(call, results).fill(run);
  return results.values();
}

}  // namespace

void run_on_host(const c10::OperatorHandle& op, Stack* stack) {
  Stack arguments = torch::jit::pop(*stack, op.schema().arguments().size());
  const bool host_waits = makes_host_wait(op, arguments);
  const Call call(op.schema(), std::move(arguments));
  const c10::DeviceGuard guard(call.device());
  const Scheduler::Lock late = scheduler().lock_if_late();

  scheduler().count_launch();
  std::optional<Run> rehearsal;
  if (host_waits) {
    scheduler().synchronize(current_stream(call.device()));
  } else if (late && can_rehearse(op.schema())) {
    rehearsal = rehearse(op, call);
  }
  const Stack results = rehearsal ? run_later(op, call, *rehearsal) : run_now(op, call);
  stack->insert(stack->end(), results.begin(), results.end());
}

void launch_kernel(c10::Device device, at::TensorList tensors, std::function<void()> work) {
  const Scheduler::Lock late = scheduler().lock_if_late();
  scheduler().count_launch();
  if (!late) return work();
  std::vector<c10::Storage> memory;
  for (const at::Tensor& tensor : tensors) memory.push_back(host_storage(tensor.storage()));
  const Point point = scheduler().enqueue(
      current_stream(device), [memory = std::move(memory), work = std::move(work)] { work(); });
  for (const at::Tensor& tensor : tensors) note_use(tensor.storage().data_ptr(), point);
}

}  // namespace tutti::device::sim::internal
