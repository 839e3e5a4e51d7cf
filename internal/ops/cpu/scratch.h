#pragma once

#include <c10/core/CPUAllocator.h>

#include <algorithm>
#include <cstdint>

namespace tutti::ops::cpu {

// A kernel's working memory, aligned for any vector. It comes from the tensors' allocator, which
// keeps its pages.
class Scratch {
 public:
  explicit Scratch(int64_t size)
      : size_(size), memory_(c10::GetCPUAllocator()->allocate(size * sizeof(float))) {}

  float* get() const { return static_cast<float*>(memory_.get()); }
  void zero() const { std::fill_n(get(), size_, 0.0F); }

 private:
  int64_t size_;
  c10::DataPtr memory_;
};

}  // namespace tutti::ops::cpu
