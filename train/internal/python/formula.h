#pragma once

#include <c10/core/Scalar.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/train/internal/python/arithmetic.h"

namespace tutti::train::internal {

// A size or a condition on sizes, as an exported program spells it: in SymPy's calls, such as
// Mul(Integer(2), Symbol('s3', positive=True)), or in Python, such as L['x'].size()[1] % 2 == 0.
class Formula {
 public:
  // Gives a variable's number from its dotted name: "s3" or "x.size.1" above.
  using Lookup = std::function<size_t(const std::string&)>;

  // Throws std::invalid_argument for any other text.
  Formula(std::string_view text, const Lookup& lookup);

  c10::Scalar evaluate(std::span<const int64_t> variables) const;
  std::vector<size_t> variables() const;

 private:
  class Parser;
  struct Term {
    c10::Scalar constant = 0;
    std::optional<size_t> variable = {};
    Arithmetic function = nullptr;
    size_t operands = 0;
  };

  // Each operator follows its operands.
  std::vector<Term> terms_;
};

}  // namespace tutti::train::internal
