#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <stdexcept>

#include "tutti/internal/ops/cuda/executor/executor.h"

// For tests of grids over more than 2^32 elements, of which only the end is ever touched.
namespace tutti::ops::cuda {

// Zeros, which take memory only where they are written.
template <class T>
class Sparse {
 public:
  explicit Sparse(int64_t count)
      : bytes_(count * sizeof(T)),
        data_(mmap(nullptr, bytes_, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {
    if (data_ == MAP_FAILED) throw std::runtime_error("cannot reserve the addresses");
  }
  Sparse(const Sparse&) = delete;
  ~Sparse() { munmap(data_, bytes_); }

  T* data() const { return static_cast<T*>(data_); }
  Floats floats() const { return {data_, sizeof(T) == 2 ? Floats::kFloat16 : Floats::kFloat32}; }

 private:
  size_t bytes_;
  void* data_;
};

template <class Kernel>
void run_last_block(const Grid& grid, const Kernel& kernel) {
  execute({1, grid.threads, grid.shared_bytes}, [&](Thread thread) {
    thread.block = grid.blocks - 1;
    kernel(thread);
  });
}

}  // namespace tutti::ops::cuda
