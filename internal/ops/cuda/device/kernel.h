#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

// All of CUDA that a kernel may use. The same source is compiled by nvcc for a GPU, and by the
// host's compiler for the executor that runs it on simulated devices. A kernel is a struct of its
// arguments, whose call operator is the body of one thread:
//
//   struct Double {
//     TUTTI_DEVICE void operator()(const Thread& thread) const {
//       const int64_t i = thread.in_grid();
//       if (i < size) out.set(i, 2 * x[i]);
//     }
//     Floats x, out;
//     int64_t size;
//   };
//   TUTTI_KERNEL(Double);
//
// There are no atomics, so every sum has a fixed order.

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define TUTTI_DEVICE __device__ __forceinline__
// Stands after the struct, in the namespace tutti::ops::cuda.
#define TUTTI_KERNEL(Kernel) template const void* entry_point<Kernel>()
#else
#define TUTTI_DEVICE inline
#define TUTTI_KERNEL(Kernel) static_assert(sizeof(Kernel) <= 4096, "CUDA's limit on arguments")
#endif

namespace tutti::ops::cuda {

inline constexpr int kWarp = 32;
// The most threads in a block, and the usual number.
inline constexpr int kBlock = 256;
// What every GPU gives a block without being asked for more.
inline constexpr int kMostSharedBytes = 48 * 1024;

// Grids and blocks have one dimension.
struct Grid {
  int64_t blocks;
  // Whole warps.
  int threads = kBlock;
  int shared_bytes = 0;
};

struct Thread {
  TUTTI_DEVICE int64_t in_grid() const { return block * threads + index; }
  TUTTI_DEVICE int64_t warp_in_grid() const { return in_grid() / kWarp; }
  TUTTI_DEVICE int warp() const { return index / kWarp; }
  TUTTI_DEVICE int lane() const { return index % kWarp; }

  // The block's Grid::shared_bytes, which start undefined.
  template <class T>
  TUTTI_DEVICE T* shared() const {
    return static_cast<T*>(shared_memory);
  }

#ifdef __CUDACC__
  TUTTI_DEVICE void sync() const { __syncthreads(); }
  TUTTI_DEVICE float exchange(float value, int mask) const {
    return __shfl_xor_sync(~0U, value, mask);
  }
#else
  // A barrier, which all threads of the block must reach.
  void sync() const;
  // The value of the lane `lane() ^ mask`. All lanes of the warp must call it.
  float exchange(float value, int mask) const;
#endif

  // Over the warp. All its lanes must call them, and all get the same bits.
  TUTTI_DEVICE float warp_sum(float value) const {
    for (int mask = kWarp / 2; mask > 0; mask /= 2) value += exchange(value, mask);
    return value;
  }
  TUTTI_DEVICE float warp_max(float value) const {
    for (int mask = kWarp / 2; mask > 0; mask /= 2) value = fmaxf(value, exchange(value, mask));
    return value;
  }

  int64_t block;
  // In the block, of `threads`.
  int index;
  int threads;
  void* shared_memory;
};

// Elementwise kernels give a thread so many neighbouring values, which it moves 16 bytes at a time.
inline constexpr int kRun = 8;

struct Values {
  TUTTI_DEVICE float& operator[](int i) { return of[i]; }
  TUTTI_DEVICE float operator[](int i) const { return of[i]; }

  float of[kRun];
};

// A thread's values in rows of `size`. The last run of a row may be shorter.
struct Run {
  TUTTI_DEVICE Run(const Thread& thread, int64_t size) {
    const int64_t runs = (size + kRun - 1) / kRun;
    row = thread.in_grid() / runs;
    column = (thread.in_grid() - row * runs) * kRun;
    first = row * size + column;
    count = size - column < kRun ? static_cast<int>(size - column) : kRun;
  }

  int64_t row, column, first;
  int count;
};

// An array of any of the three types, read and written as float32. All threads take the same branch
// on the type, so one compiled kernel serves every mixture that autocast makes.
struct Floats {
  enum Type { kFloat32, kFloat16, kBFloat16 };

#ifdef __CUDACC__
  using Half = __half;
  using BFloat16 = __nv_bfloat16;
#else
  // Both round to the nearest, and ties to even. GCC has no _Float16 before version 12.
  struct Half {
    Half() = default;
    explicit Half(float value) : bits(std::signbit(value) ? 0x8000U : 0) {
      const float size = std::fabs(value);
      if (size < 65520) {
        const int exponent = std::ilogb(std::fmax(size, 0x1p-14F));
        bits += (exponent + 14) * 1024 + std::lrint(std::ldexp(size, 10 - exponent));
      } else {
        bits += std::isnan(size) ? 0x7FFFU : 0x7C00U;
      }
    }
    explicit operator float() const {
      const int exponent = bits / 1024 % 32, fraction = bits % 1024;
      float size = static_cast<float>(fraction) * 0x1p-24F;
      if (exponent > 0) size = std::ldexp(static_cast<float>(1024 + fraction), exponent - 25);
      if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
      return bits >= 0x8000U ? -size : size;
    }
    uint16_t bits;
  };
  struct BFloat16 {
    BFloat16() = default;
    explicit BFloat16(float value) {
      uint32_t wide = 0;
      std::memcpy(&wide, &value, sizeof(wide));
      bits = std::isnan(value) ? 0x7FFFU : (wide + 0x7FFFU + (wide >> 16U & 1U)) >> 16U;
    }
    explicit operator float() const {
      const uint32_t wide = static_cast<uint32_t>(bits) << 16U;
      float value = 0;
      std::memcpy(&value, &wide, sizeof(value));
      return value;
    }
    uint16_t bits;
  };
#endif

  TUTTI_DEVICE explicit operator bool() const { return data != nullptr; }

  TUTTI_DEVICE float operator[](int64_t i) const {
    if (type == kFloat32) return static_cast<const float*>(data)[i];
    if (type == kFloat16) return static_cast<float>(static_cast<const Half*>(data)[i]);
    return static_cast<float>(static_cast<const BFloat16*>(data)[i]);
  }

  TUTTI_DEVICE void set(int64_t i, float value) const {
    if (type == kFloat32) {
      static_cast<float*>(data)[i] = value;
    } else if (type == kFloat16) {
      static_cast<Half*>(data)[i] = static_cast<Half>(value);
    } else {
      static_cast<BFloat16*>(data)[i] = static_cast<BFloat16>(value);
    }
  }

  // `count` values from i on, and then zeros.
  TUTTI_DEVICE Values load(int64_t i, int count) const {
    if (type == kFloat32) return load_as<float>(i, count);
    return type == kFloat16 ? load_as<Half>(i, count) : load_as<BFloat16>(i, count);
  }

  TUTTI_DEVICE void store(int64_t i, int count, const Values& values) const {
    if (type == kFloat32) return store_as<float>(i, count, values);
    type == kFloat16 ? store_as<Half>(i, count, values) : store_as<BFloat16>(i, count, values);
  }

  template <class T>
  struct alignas(16) Wide {
    static constexpr int kSize = 16 / sizeof(T);
    T of[kSize];
  };

  TUTTI_DEVICE static bool is_wide(const void* place, int count) {
    return count == kRun && reinterpret_cast<uintptr_t>(place) % 16 == 0;
  }

  template <class T>
  TUTTI_DEVICE Values load_as(int64_t i, int count) const {
    const T* from = static_cast<const T*>(data) + i;
    Values values{};
    if (!is_wide(from, count)) {
      for (int j = 0; j < kRun; ++j) values[j] = j < count ? static_cast<float>(from[j]) : 0;
      return values;
    }
    for (int first = 0; first < kRun; first += Wide<T>::kSize) {
      Wide<T> wide;
      load_16_bytes(from + first, &wide);
      for (int j = 0; j < Wide<T>::kSize; ++j) values[first + j] = static_cast<float>(wide.of[j]);
    }
    return values;
  }

  template <class T>
  TUTTI_DEVICE void store_as(int64_t i, int count, const Values& values) const {
    T* to = static_cast<T*>(data) + i;
    if (!is_wide(to, count)) {
      for (int j = 0; j < kRun; ++j) {
        if (j < count) to[j] = static_cast<T>(values[j]);
      }
      return;
    }
    for (int first = 0; first < kRun; first += Wide<T>::kSize) {
      Wide<T> wide;
      for (int j = 0; j < Wide<T>::kSize; ++j) wide.of[j] = static_cast<T>(values[first + j]);
      store_16_bytes(&wide, to + first);
    }
  }

  TUTTI_DEVICE static void load_16_bytes(const void* from, void* to) {
#ifdef __CUDACC__
    *static_cast<uint4*>(to) = *static_cast<const uint4*>(from);
#else
    std::memcpy(to, from, 16);
#endif
  }

  TUTTI_DEVICE static void store_16_bytes(const void* from, void* to) {
#ifdef __CUDACC__
    // The compiler takes a plain store apart again.
    const uint4 words = *static_cast<const uint4*>(from);
    asm volatile("st.v4.u32 [%0], {%1, %2, %3, %4};"
                 :
                 : "l"(to), "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
                 : "memory");
#else
    std::memcpy(to, from, 16);
#endif
  }

  void* data = nullptr;
  Type type = kFloat32;
};

TUTTI_DEVICE float sigmoid(float x) { return 1 / (1 + expf(-x)); }

// The kernel's __global__ function. It links only under --config=gpu.
template <class Kernel>
const void* entry_point();

#ifdef __CUDACC__
// Two blocks at a time are enough. Left to choose, the compiler spills registers to fit more.
template <class Kernel>
__global__ void __launch_bounds__(kBlock, 2) run_kernel(const __grid_constant__ Kernel kernel) {
  extern __shared__ double shared_memory[];
  kernel(Thread{blockIdx.x, static_cast<int>(threadIdx.x), static_cast<int>(blockDim.x),
                shared_memory});
}

template <class Kernel>
const void* entry_point() {
  return reinterpret_cast<const void*>(&run_kernel<Kernel>);
}
#endif

}  // namespace tutti::ops::cuda
