// Usage: agree MODEL EXPECTED DEVICES
// Prints how far a model is from Python. The status is 1 if it is refused, and 2 if it is too far.

#include <iostream>
#include <string>

#include "tutti/internal/base/errors.h"
#include "tutti/kernels/stock.h"
#include "tutti/tests/python_models/agreement.h"

int main(int argc, char** argv) try {
  namespace testing = tutti::testing;
  TORCH_CHECK(argc == 4, "usage: agree MODEL EXPECTED DEVICES");
  tutti::kernels::accelerate_stock_layers();
  const auto [output, gradient, parameter] =
      testing::differences_on(tutti::device::select(argv[3]), argv[1], argv[2]);
  const std::string verdict = !(output <= testing::kOutputTolerance) ? ": the output differs"
                              : !(gradient <= testing::kGradientTolerance)
                                  ? ": only the gradient differs"
                                  : "";
  std::cout << c10::str("output ", output, ", gradient ", gradient, " in ", parameter, verdict,
                        "\n");
  return verdict.empty() ? 0 : 2;
} catch (const std::exception& error) {
  std::cout << tutti::base_internal::message_of(error) << '\n';
  return 1;
}
