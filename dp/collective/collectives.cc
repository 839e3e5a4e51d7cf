#include "tutti/dp/collective/collectives.h"

#include <ATen/Functions.h>
#include <ATen/record_function.h>

#include "tutti/dp/internal/workers/context.h"
#include "tutti/dp/internal/workers/meetings.h"
#include "tutti/dp/internal/workers/rehearsal.h"
#include "tutti/internal/base/require.h"

namespace tutti::dp {
namespace {

void check_dense(const char* function, const at::Tensor& tensor) {
  base_internal::require(tensor.defined() && tensor.layout() == at::kStrided, "dp::", function,
                         " needs a defined, dense tensor");
}

}  // namespace

at::Tensor all_reduce(const at::Tensor& tensor) {
  RECORD_FUNCTION("dp::all_reduce", c10::ArrayRef<const c10::IValue>());
  check_dense("all_reduce", tensor);
  const auto sum = internal::all_reduce_as("all_reduce", tensor);
  return sum.is_same(tensor) ? sum.clone() : sum;
}

at::Tensor all_gather(const at::Tensor& tensor) {
  RECORD_FUNCTION("dp::all_gather", c10::ArrayRef<const c10::IValue>());
  check_dense("all_gather", tensor);
  base_internal::require(tensor.dim() > 0,
                         "dp::all_gather joins along axis 0, so unsqueeze a 0-d tensor first");
  return internal::all_gather_as("all_gather", tensor);
}

void barrier() { internal::all_gather_as("barrier", at::empty({0}, at::kByte)); }

size_t replica_index() {
  const auto* context = internal::ReplicaContext::current();
  return context ? context->replica : 0;
}

bool in_self_check() { return internal::Rehearsal::current() != nullptr; }

}  // namespace tutti::dp
