#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/ivalue.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tutti/train/internal/python/arithmetic.h"
#include "tutti/train/internal/python/graph.h"

// An exported graph in the form in which it runs: operators are resolved, and names are numbers.
namespace tutti::train::internal {

struct Operand {
  enum class Kind : uint8_t {
    kConstant,
    kValue,
    kList,
    // These three are constants that follow the Setting. kLimit is a type's lowest or largest
    // number.
    kDevice,
    kType,
    kLimit,
  };

  Kind kind = Kind::kConstant;
  c10::IValue constant = {};
  size_t value = 0;
  std::vector<Operand> items = {};
  // What the operator takes, since Python passes numbers for tensors. For a list, of its items.
  c10::TypePtr type = c10::AnyType::get();
};

struct Block;

struct Step {
  enum class Kind : uint8_t { kOperator, kArithmetic, kGradMode, kAutocast, kCondition };
  // The values that one of an operator's results goes to.
  struct Result {
    std::vector<size_t> values;
    bool is_list = false;
  };

  Kind kind = Kind::kOperator;
  std::optional<c10::OperatorHandle> handle;
  Arithmetic arithmetic = nullptr;
  std::vector<Block> blocks;
  std::vector<Operand> operands;
  std::vector<Result> results;
  // The values that nothing needs once the operands are read, and once the results are written.
  std::vector<size_t> last_uses, unused;
  // Whether its tensors must be of one floating-point type, and the place of one that it writes.
  bool needs_one_type = false;
  std::optional<size_t> written;
  bool is_training_batch_norm = false;
  // The operator's name and its Python stack trace.
  std::string origin;
};

struct Block {
  // The inputs are the first values.
  size_t input_count = 0, value_count = 0;
  std::vector<Step> steps;
  std::vector<Operand> outputs;
};

// A Python number or None as an operator's argument of this type.
c10::IValue as_argument(c10::IValue value, const c10::Type& type);

// The largest finite number of a floating-point type.
double largest_of(c10::ScalarType type);

// Returns the outputs. An operator's c10::Error gains the step's origin.
std::vector<c10::IValue> run_block(const Block& block, std::vector<c10::IValue> inputs,
                                   const Setting& setting);

}  // namespace tutti::train::internal
