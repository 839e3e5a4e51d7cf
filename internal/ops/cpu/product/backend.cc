#include "tutti/internal/ops/backends.h"
#include "tutti/internal/ops/cpu/product/product.h"
#include "tutti/internal/ops/linear.h"

namespace tutti::ops::cpu {
namespace {

const Backend<LinearKernel> kLinear(c10::kCPU, {biased_product});

}  // namespace
}  // namespace tutti::ops::cpu
