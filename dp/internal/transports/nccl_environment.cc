#include "tutti/dp/internal/transports/nccl_environment.h"

#include <cstdlib>
#include <string_view>

namespace tutti::dp::internal {

void set_nccl_environment() {
  // In mode 2 the watchdog only aborts the communicator. In mode 1 it kills the process too, and
  // torchrun sets that mode unless the user has chosen one.
  const char* const name = "TORCH_NCCL_ASYNC_ERROR_HANDLING";
  const char* const mode = std::getenv(name);
  const bool from_torchrun =
      mode != nullptr && std::string_view(mode) == "1" && std::getenv("TORCHELASTIC_RUN_ID");
  setenv(name, "2", /*overwrite=*/from_torchrun ? 1 : 0);
  setenv("TORCH_NCCL_RETHROW_CUDA_ERRORS", "0", /*overwrite=*/0);
  setenv("TORCH_NCCL_DUMP_ON_TIMEOUT", "0", /*overwrite=*/0);
  // Dump or not, the watchdog sleeps four times this long before it aborts each failed operation.
  setenv("TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC", "100", /*overwrite=*/0);
}

}  // namespace tutti::dp::internal
