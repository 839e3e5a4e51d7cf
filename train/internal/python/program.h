#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "tutti/train/internal/python/graph.h"
#include "tutti/train/internal/python/inputs.h"
#include "tutti/train/internal/python/nesting.h"
#include "tutti/train/internal/python/steps.h"

namespace tutti::train::internal {

// An exported program, ready to run.
struct Program final : Graph {
  // Where one of the block's inputs comes from. Constants and inputs are taken in their order.
  struct Source {
    enum class Kind : uint8_t { kMember, kConstant, kInput };
    Kind kind;
    std::string name;
  };

  std::unique_ptr<Runner> bind(const ModelState& state) const override;

  Block block;
  std::vector<Source> sources;
  std::vector<at::Tensor> constants;
  Inputs inputs;
  Nesting outputs;
  // The origin of a step whose gradient Python would get from a torch.autograd.Function.
  std::string custom_function;
};

}  // namespace tutti::train::internal
