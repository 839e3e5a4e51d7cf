#include "tutti/train/internal/python/program.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/where.h>
#include <c10/core/InferenceMode.h>

#include <mutex>
#include <optional>
#include <utility>

#include "tutti/internal/base/require.h"

namespace tutti::train::internal {
namespace {

at::Tensor constant_for(const at::Tensor& constant, const Setting& setting) {
  at::Tensor values = constant;
  if (const double most = largest_of(setting.type);
      constant.is_floating_point() && most < largest_of(constant.scalar_type())) {
    // A mask's lowest number must not become infinite.
    values = at::where(constant.isfinite(), constant.clamp(-most, most), constant);
  }
  return values.to(setting.device, setting.follow(constant.scalar_type()));
}

class ProgramRunner final : public Runner {
 public:
  ProgramRunner(const Program& program, const ModelState& state) : program_(program) {
    for (const auto& [kind, name] : program.sources)
      members_.push_back(kind == Program::Source::Kind::kMember ? &state.tensors.at(name)
                                                                : nullptr);
  }

  c10::IValue run(std::vector<c10::IValue> arguments, const torch::jit::Kwargs& named,
                  const Setting& setting, bool /*is_training*/) override {
    base_internal::require(
        program_.custom_function.empty() || !at::GradMode::is_enabled(),
        "export has dropped the backward of a torch.autograd.Function, so the gradient would not ",
        "be Python's. Write it with plain operators, such as x + (y - x).detach(), and ",
        "checkpoint with use_reentrant=False. If that code is a module, register it. That is ",
        program_.custom_function);
    const std::vector<c10::IValue> given = program_.inputs.flatten(arguments, named);
    const std::vector<at::Tensor> constants = constants_for(setting);
    auto next_given = given.begin();
    auto next_constant = constants.begin();
    std::vector<c10::IValue> inputs;
    inputs.reserve(program_.block.value_count);
    for (size_t i = 0; i < members_.size(); ++i) {
      if (members_[i] != nullptr) {
        inputs.emplace_back(*members_[i]);
      } else if (program_.sources[i].kind == Program::Source::Kind::kConstant) {
        inputs.emplace_back(*next_constant++);
      } else {
        inputs.push_back(*next_given++);
      }
    }

    std::vector<c10::IValue> outputs = run_block(program_.block, std::move(inputs), setting);
    for (c10::IValue& output : outputs) {
      if (setting.is_narrowed() && output.isTensor() && output.toTensor().dim() > 0 &&
          output.toTensor().scalar_type() == c10::kFloat)
        output = output.toTensor().to(setting.type);
    }
    std::span<c10::IValue> leaves(outputs);
    return program_.outputs.build(leaves);
  }

 private:
  std::vector<at::Tensor> constants_for(const Setting& setting) {
    const std::lock_guard lock(mutex_);
    if (setting_ != setting) {
      // A later call may need gradients.
      const c10::InferenceMode normal(false);
      constants_.clear();
      setting_.reset();
      for (const at::Tensor& constant : program_.constants)
        constants_.push_back(constant_for(constant, setting));
      setting_ = setting;
    }
    return constants_;
  }

  const Program& program_;
  // For each of the program's sources that is one.
  std::vector<const at::Tensor*> members_;
  std::mutex mutex_;
  std::optional<Setting> setting_;
  std::vector<at::Tensor> constants_;
};

}  // namespace

std::unique_ptr<Runner> Program::bind(const ModelState& state) const {
  return std::make_unique<ProgramRunner>(*this, state);
}

}  // namespace tutti::train::internal
