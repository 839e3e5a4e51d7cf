#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/function.h>
#include <ATen/core/ivalue.h>
#include <torch/nn/module.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

// What train::PythonModel needs from a file, whichever kind it is.
namespace tutti::train::internal {

// One name of a parameter or buffer.
struct Member {
  enum class Role : uint8_t { kParameter, kBuffer, kUnsavedBuffer };

  std::string name;
  Role role = Role::kParameter;
  // Its place among the graph's weights. Tied names have the same.
  size_t weight = 0;
  std::vector<int64_t> shape;
  c10::ScalarType type = c10::kFloat;
  bool requires_grad = false;
};

// The training mode that is a constant in a graph.
struct Mode {
  bool is_training = true;
  // The operator that shows it.
  std::string sign;
};

// Where and in what precision the model is now, and so what becomes of the graph's constants.
struct Setting {
  // A graph does not say whether it asked for float32 by name or as the model's type. So a model
  // that went down to 16 bits keeps those parts in float32.
  bool is_narrowed() const { return c10::elementSize(type) < 4 && c10::elementSize(stored) >= 4; }
  c10::ScalarType follow(c10::ScalarType constant) const {
    if (type == stored) return constant;
    if (constant == stored) return is_narrowed() ? c10::kFloat : type;
    if (type != c10::kDouble) return constant;
    if (constant == c10::kComplexFloat) return c10::kComplexDouble;
    return constant == c10::kFloat ? type : constant;
  }
  bool operator==(const Setting&) const = default;

  c10::Device device = c10::kCPU;
  // Of the model's floating-point weights: now, and in the file.
  c10::ScalarType type = c10::kFloat;
  c10::ScalarType stored = c10::kFloat;
};

// One model's tensors and layers, by their dotted names. The root is not among the layers.
struct ModelState {
  std::map<std::string, at::Tensor> tensors;
  std::map<std::string, std::shared_ptr<torch::nn::Module>> layers;
};

// A graph that is bound to one model's state. Several threads may run it at once.
class Runner {
 public:
  virtual ~Runner() = default;
  virtual c10::IValue run(std::vector<c10::IValue> arguments, const torch::jit::Kwargs& named,
                          const Setting& setting, bool is_training) = 0;
};

// It never changes once it is read, so all the models of a file share it.
class Graph {
 public:
  virtual ~Graph() = default;
  // The graph and `state` must outlive the result.
  virtual std::unique_ptr<Runner> bind(const ModelState& state) const = 0;

  // The first of the members that has a floating-point type, parameters before buffers.
  const Member* first_float() const {
    for (const Member& member : members) {
      if (c10::isFloatingType(member.type)) return &member;
    }
    return nullptr;
  }
  c10::ScalarType stored_type() const { return first_float() ? first_float()->type : c10::kFloat; }

  // Parameters come first.
  std::vector<Member> members;
  // The training flags that the file has, by layer. The root's name is empty.
  std::vector<std::pair<std::string, bool>> flags;
  std::optional<Mode> mode;
};

}  // namespace tutti::train::internal
