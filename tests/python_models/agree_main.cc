// Usage: agree MODEL EXPECTED DEVICES
// Prints how far a model is from Python. The status is 1 if it is refused, 2 if its output is too
// far, and 3 if only its gradient is.

#include <iostream>

#include "tutti/internal/base/errors.h"
#include "tutti/kernels/stock.h"
#include "tutti/tests/python_models/agreement.h"

int main(int argc, char** argv) try {
  namespace testing = tutti::testing;
  TORCH_CHECK(argc == 4, "usage: agree MODEL EXPECTED DEVICES");
  tutti::kernels::accelerate_stock_layers();
  const auto [output, gradient, parameter] =
      testing::differences_on(tutti::device::select(argv[3]), argv[1], argv[2]);
  std::cout << c10::str("output ", output, ", gradient ", gradient, " in ", parameter, "\n");
  if (!(output <= testing::kOutputTolerance)) return 2;
  return gradient <= testing::kGradientTolerance ? 0 : 3;
} catch (const std::exception& error) {
  std::cout << tutti::base_internal::message_of(error) << '\n';
  return 1;
}
