#include "tutti/internal/ops/cuda/launch.h"

#include <cstdlib>
#include <string_view>

#include "tutti/internal/ops/cuda/executor/executor.h"
#include "tutti/internal/transport/simulated.h"

#ifdef TUTTI_WITH_NVCC
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#endif

namespace tutti::ops::cuda {

bool kernels_serve(c10::DeviceType device) {
  // Another back end may have the simulator's type of device.
  if (device != c10::kCUDA) return transport_internal::launch_simulated != nullptr;
  const char* variable = std::getenv("TUTTI_CUDA_KERNELS");
  const std::string_view value = variable != nullptr ? variable : "";
  TORCH_CHECK_VALUE(value.empty() || value == "0" || value == "1",
                    "TUTTI_CUDA_KERNELS must be 0 or 1, not '", value, "'");
  return value == "1";
}

Floats Launch::floats(const at::Tensor& tensor) {
  if (!use(tensor)) return {};
  const at::ScalarType type = tensor.scalar_type();
  if (type == at::kHalf) return {tensor.data_ptr(), Floats::kFloat16};
  if (type == at::kBFloat16) return {tensor.data_ptr(), Floats::kBFloat16};
  return {tensor.data_ptr<float>(), Floats::kFloat32};
}

bool Launch::use(const at::Tensor& tensor) {
  if (!tensor.defined()) return false;
  TORCH_CHECK(tensor.device() == device_,
              "Expected all tensors to be on the same device, but found at least two devices, ",
              device_, " and ", tensor.device());
  TORCH_INTERNAL_ASSERT(tensor.is_contiguous());
  tensors_.push_back(tensor);
  return true;
}

void Launch::check(const Grid& grid) {
  TORCH_CHECK(grid.blocks <= INT32_MAX && grid.threads > 0 && grid.threads <= kBlock &&
                  grid.threads % kWarp == 0 && grid.shared_bytes <= kMostSharedBytes,
              "a GPU cannot launch ", grid.blocks, " blocks of ", grid.threads, " threads with ",
              grid.shared_bytes, " shared bytes");
}

#ifdef TUTTI_WITH_NVCC
void Launch::run_on_gpu(const Grid& grid, const void* function, void* kernel) const {
  const c10::cuda::CUDAGuard guard(device_);
  const cudaError_t status =
      cudaLaunchKernel(function, dim3(grid.blocks), dim3(grid.threads), &kernel, grid.shared_bytes,
                       c10::cuda::getCurrentCUDAStream());
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorUnsupportedPtxVersion) {
    // Reading the error clears it, so that LibTorch's next launch does not report it.
    TORCH_CHECK(false, "Tutti's kernels need compute capability 8.0 and a driver for CUDA 13, but ",
                device_, " says: ", cudaGetErrorString(cudaGetLastError()),
                ". Unset TUTTI_CUDA_KERNELS");
  }
  C10_CUDA_CHECK(status);
}
#endif

void Launch::simulate(const Grid& grid, std::function<void(const Thread&)> body) const {
  TORCH_CHECK(!device_.is_cuda(),
              "TUTTI_CUDA_KERNELS=1 needs a build with --config=gpu, or from "
              "another repository with --define=tutti_cuda=true");
  transport_internal::launch_simulated(device_, tensors_,
                                       [grid, body = std::move(body)] { execute(grid, body); });
}

}  // namespace tutti::ops::cuda
