#pragma once

#include <ATen/core/function.h>
#include <ATen/core/ivalue.h>

#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tutti/train/internal/python/formula.h"
#include "tutti/train/internal/python/nesting.h"

namespace tutti::train::internal {

// The inputs that an exported graph takes, and all that its export assumed about them.
class Inputs {
 public:
  // One of the flat inputs: a constant, a tensor, or else an integer.
  struct Leaf {
    std::optional<c10::IValue> constant = {};
    std::optional<c10::ScalarType> tensor_type = {};
    // As formulas: a tensor's sizes, or the integer.
    std::vector<std::string> sizes = {};
  };
  struct Range {
    int64_t least = 0;
    int64_t most = std::numeric_limits<int64_t>::max();
  };

  Inputs() = default;
  // `arguments` is a dict of forward's arguments, `ranges` is by symbol, and `guards` are formulas.
  Inputs(Nesting arguments, std::vector<Leaf> leaves, const std::map<std::string, Range>& ranges,
         const std::vector<std::string>& guards);

  // The flat inputs. Throws std::invalid_argument, with the Python to change, unless they fit.
  std::vector<c10::IValue> flatten(const std::vector<c10::IValue>& positional,
                                   const torch::jit::Kwargs& named) const;

 private:
  struct Axis {
    size_t leaf, number;
    Formula size;
  };
  struct Guard {
    std::string text;
    // Its variables are the axes.
    Formula condition;
  };

  std::string name_of(size_t leaf) const;
  size_t find_axis(const std::string& name) const;
  bool is_constant(size_t first_leaf, size_t count) const;
  void check_leaf(size_t leaf, const c10::IValue& value, std::vector<int64_t>& sizes) const;
  void check_sizes(const std::vector<int64_t>& sizes) const;
  void check_guards(const std::vector<int64_t>& sizes) const;
  // The message for an axis of this size, which was exported as `was` and should be as `dim`.
  std::string advice(const Axis& axis, int64_t size, const std::string& was,
                     const std::string& dim) const;

  Nesting arguments_;
  std::vector<Leaf> leaves_;
  std::vector<std::vector<std::string>> paths_;
  std::vector<Axis> axes_;
  // By symbol.
  std::vector<Range> ranges_;
  std::vector<Guard> guards_;
};

}  // namespace tutti::train::internal
