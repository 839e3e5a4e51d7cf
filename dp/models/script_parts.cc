#include "tutti/dp/models/script_parts.h"

namespace tutti::dp::models {

void ScriptLayer::set_training(bool training) {
  if (is_training() != training && module.hasattr("training")) module.setattr("training", training);
}

ScriptParts::ScriptParts(const torch::jit::Module& module) {
  for (const auto& [name, layer] : module.named_modules()) {
    layers.push_back({name, layer});
    const std::string prefix = name.empty() ? "" : name + ".";
    const auto owner = layer._ivalue();
    const auto type = owner->type();
    for (size_t slot = 0; slot < type->numAttributes(); ++slot) {
      const c10::IValue& value = owner->getSlot(slot);
      if (!value.isTensor() || !value.toTensor().defined()) continue;
      auto& list = type->is_parameter(slot) ? parameters
                   : type->is_buffer(slot)  ? buffers
                                            : attributes;
      list.push_back({prefix + type->getAttributeName(slot), owner, slot});
    }
  }
}

}  // namespace tutti::dp::models
