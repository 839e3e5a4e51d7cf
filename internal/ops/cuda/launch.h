#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "tutti/internal/ops/backends.h"
#include "tutti/internal/ops/cuda/device/kernel.h"

// The host's side of a kernel in device/. It is the same for GPUs and simulated devices.
namespace tutti::ops::cuda {

// Whether the kernels serve this type of device now: simulated devices always, and CUDA if the
// variable TUTTI_CUDA_KERNELS is 1. Throws if that is set to anything but 0 or 1.
bool kernels_serve(c10::DeviceType device);

// Registers a kernel for both, for non-empty tensors of the three types and also under autocast.
// For a variable at namespace scope.
template <class Kernel>
class GpuBackend {
 public:
  explicit GpuBackend(const Kernel& kernel)
      : cuda_(c10::kCUDA, kernel, kAccepts), simulated_(c10::kPrivateUse1, kernel, kAccepts) {}

 private:
  static constexpr Accepts kAccepts{.autocast = true, .half_types = true, .only_if = kernels_serve};

  Backend<Kernel> cuda_;
  Backend<Kernel> simulated_;
};

inline int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }

// Grids with at least that many threads, or warps.
inline Grid thread_for_each(int64_t count) { return {divide_up(count, kBlock)}; }
inline Grid thread_for_each_run(int64_t rows, int64_t size) {
  return thread_for_each(rows * divide_up(size, kRun));
}
inline Grid warp_for_each(int64_t count) { return {divide_up(count, kBlock / kWarp)}; }

// One launch on the device's current stream. The host does not wait for it.
//
//   Launch launch(x.device());
//   launch.run(thread_for_each(size), Double{launch.floats(x), launch.floats(out), size});
class Launch {
 public:
  explicit Launch(c10::Device device) : device_(device) {}

  // A kernel's argument, from a contiguous tensor on the device. Null if that is undefined.
  Floats floats(const at::Tensor& tensor);
  template <class T>
  T* data(const at::Tensor& tensor) {
    return use(tensor) ? tensor.data_ptr<T>() : nullptr;
  }

  template <class Kernel>
  void run(const Grid& grid, Kernel kernel) {
    if (grid.blocks == 0) return;
    check(grid);
#ifdef TUTTI_WITH_NVCC
    if (device_.is_cuda()) return run_on_gpu(grid, entry_point<Kernel>(), &kernel);
#endif
    simulate(grid, kernel);
  }

 private:
  bool use(const at::Tensor& tensor);
  static void check(const Grid& grid);
  void run_on_gpu(const Grid& grid, const void* function, void* kernel) const;
  void simulate(const Grid& grid, std::function<void(const Thread&)> body) const;

  c10::Device device_;
  std::vector<at::Tensor> tensors_;
};

}  // namespace tutti::ops::cuda
