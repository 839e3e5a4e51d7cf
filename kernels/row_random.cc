#include "tutti/kernels/row_random.h"

#include <utility>
#include <vector>

#include "tutti/internal/base/seeds.h"
#include "tutti/internal/ops/row_keys.h"

namespace tutti::kernels {

RowRandom::RowRandom(uint64_t seed, int64_t step, const at::Tensor& rows) {
  TORCH_CHECK_VALUE(
      rows.defined() && rows.dim() == 1 && rows.is_cpu() && rows.scalar_type() == at::kLong,
      "RowRandom: rows must be int64 [B] on the CPU; pass dp::host(torch::arange(B))");
  const uint64_t of_step = base_internal::derive_seed(base_internal::derive_seed(0, seed), step);
  const auto numbers = rows.accessor<int64_t, 1>();
  std::vector<uint64_t> seeds;
  for (int64_t i = 0; i < numbers.size(0); ++i)
    seeds.push_back(base_internal::derive_seed(of_step, numbers[i]));
  ops::push_row_seeds(std::move(seeds));
}

RowRandom::~RowRandom() { ops::pop_row_seeds(); }

}  // namespace tutti::kernels
