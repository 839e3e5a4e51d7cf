#pragma once

#include <torch/csrc/jit/api/module.h>

#include <cstddef>
#include <string>
#include <vector>

// A TorchScript module in the terms of a torch::nn::Module, for the wrapper and train::PythonModel.
namespace tutti::dp::models {

// Where a module keeps a tensor. The script may assign another one there.
struct ScriptTensor {
  at::Tensor get() const { return owner->getSlot(slot).toTensor(); }

  // With dots, as in Python.
  std::string name;
  c10::intrusive_ptr<c10::ivalue::Object> owner;
  size_t slot = 0;
};

struct ScriptLayer {
  bool is_training() const { return module.is_training(); }
  // For this layer alone.
  void set_training(bool training);

  std::string name;
  torch::jit::Module module;
};

struct ScriptParts {
  explicit ScriptParts(const torch::jit::Module& module);

  std::vector<ScriptTensor> parameters;
  std::vector<ScriptTensor> buffers;
  // Tensors that are neither.
  std::vector<ScriptTensor> attributes;
  // Parents come before their children.
  std::vector<ScriptLayer> layers;
};

}  // namespace tutti::dp::models
