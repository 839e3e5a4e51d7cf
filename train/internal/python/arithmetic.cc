#include "tutti/train/internal/python/arithmetic.h"

#include <c10/util/Exception.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <vector>

namespace tutti::train::internal {
namespace {

using c10::Scalar;
using Numbers = std::span<const Scalar>;
// It holds every product of two sizes, so that overflow shows.
using Wide = __int128;

Scalar to_size(Wide value) {
  TORCH_CHECK(static_cast<int64_t>(value) == value, "a size overflows 64 bits");
  return static_cast<int64_t>(value);
}
Scalar to_size(double value) { return value; }
Scalar to_size(bool value) { return value; }

// In integers if both operands are, and else in doubles.
template <class Operation>
Scalar fold(Numbers numbers) {
  Scalar left = numbers[0];
  for (const Scalar& right : numbers.subspan(1)) {
    left = left.isIntegral(/*includeBool=*/true) && right.isIntegral(/*includeBool=*/true)
               ? to_size(Operation()(Wide{left.toLong()}, Wide{right.toLong()}))
               : to_size(Operation()(left.toDouble(), right.toDouble()));
  }
  return left;
}

struct FloorDivide {
  Wide operator()(Wide a, Wide b) const {
    TORCH_CHECK(b != 0, "a size is divided by zero");
    return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
  }
  double operator()(double a, double b) const { return std::floor(a / b); }
};
using Modulo = decltype([](auto a, auto b) { return a - b * FloorDivide()(a, b); });
using Larger = decltype([](auto a, auto b) { return std::max(a, b); });
using Smaller = decltype([](auto a, auto b) { return std::min(a, b); });

Scalar whole(double value) { return Scalar(value).toLong(); }

Scalar power(Numbers n) {
  const double result = std::pow(n[0].toDouble(), n[1].toDouble());
  return n[0].isFloatingPoint() || n[1].isFloatingPoint() || n[1].toLong() < 0 ? result
                                                                               : whole(result);
}

template <class Operation>
Scalar bitwise(Numbers n) {
  const int64_t bits = Operation()(n[0].toLong(), n[1].toLong());
  return n[0].isBoolean() && n[1].isBoolean() ? Scalar(bits != 0) : Scalar(bits);
}

template <class Operation>
Scalar shift(Numbers n) {
  return fold<Operation>(std::vector{n[0], power(std::vector<Scalar>{2, n[1]})});
}

struct Function {
  // With a space before and after each.
  std::string_view names;
  // 0 for any number.
  size_t count;
  Arithmetic apply;
};

const std::vector<Function>& functions() {
  static const std::vector<Function> all = {
      {" + add Add pos Integer ", 0, fold<std::plus<>>},
      {" * mul Mul ", 0, fold<std::multiplies<>>},
      {" max sym_max Max ", 0, fold<Larger>},
      {" min sym_min Min ", 0, fold<Smaller>},
      {" - sub ", 2, fold<std::minus<>>},
      {" // floordiv FloorDiv CleanDiv ", 2, fold<FloorDivide>},
      {" % mod Mod PythonMod ", 2, fold<Modulo>},
      {" / truediv ", 2, [](Numbers n) { return Scalar(n[0].toDouble() / n[1].toDouble()); }},
      {" ** pow Pow PowByNatural ", 2, power},
      {" == eq ", 2, fold<std::equal_to<>>},
      {" != ne ", 2, fold<std::not_equal_to<>>},
      {" < lt ", 2, fold<std::less<>>},
      {" <= le ", 2, fold<std::less_equal<>>},
      {" > gt ", 2, fold<std::greater<>>},
      {" >= ge ", 2, fold<std::greater_equal<>>},
      {" and ", 2, fold<std::logical_and<>>},
      {" or ", 2, fold<std::logical_or<>>},
      {" & and_ ", 2, bitwise<std::bit_and<>>},
      {" | or_ ", 2, bitwise<std::bit_or<>>},
      {" << lshift ", 2, shift<std::multiplies<>>},
      {" >> rshift ", 2, shift<FloorDivide>},
      {" - neg ", 1, [](Numbers n) { return fold<std::minus<>>(std::vector<Scalar>{0, n[0]}); }},
      {" not sym_not ", 1, [](Numbers n) { return Scalar(!n[0].toBool()); }},
      {" int sym_int trunc ", 1, [](Numbers n) { return Scalar(n[0].toLong()); }},
      {" float sym_float ", 1, [](Numbers n) { return Scalar(n[0].toDouble()); }},
      {" floor ", 1, [](Numbers n) { return whole(std::floor(n[0].toDouble())); }},
      {" ceil ", 1, [](Numbers n) { return whole(std::ceil(n[0].toDouble())); }},
      {" round ", 1, [](Numbers n) { return whole(std::nearbyint(n[0].toDouble())); }},
      {" sqrt sym_sqrt _sym_sqrt ", 1,
       [](Numbers n) { return Scalar(std::sqrt(n[0].toDouble())); }},
      {" sym_ite ", 3, [](Numbers n) { return n[0].toBool() ? n[1] : n[2]; }},
  };
  return all;
}

}  // namespace

Arithmetic find_arithmetic(std::string_view name, size_t count) {
  const std::string word = " " + std::string(name.substr(name.rfind('.') + 1)) + " ";
  for (const Function& function : functions()) {
    if (count > 0 && (function.count == 0 || function.count == count) &&
        function.names.find(word) != std::string_view::npos)
      return function.apply;
  }
  return nullptr;
}

}  // namespace tutti::train::internal
