#pragma once

#include "tutti/internal/base/key_claim.h"

// Puts our kernels in the place of LibTorch's in its dispatcher. All but those of dropout and
// recurrent layers lie below autograd, so LibTorch's own formulas give the derivatives of every
// order. Each kernel checks its arguments, and hands what it does not cover, mistakes included, to
// the kernel that it replaced.
namespace tutti::ops::cpu {

struct OverrideOptions {
  // Whether matrix products are ours. Tests set it, since by default it depends on the processor.
  bool products = our_products_are_faster();

  static bool our_products_are_faster();
};

// The kernels serve the whole process while this lives. No other thread may be using LibTorch when
// it is made or destroyed.
class Overrides {
 public:
  explicit Overrides(const OverrideOptions& options = {});

  // Throws if another library has replaced one of the same kernels. So does the constructor.
  void check() const;

 private:
  base_internal::KeyClaim cpu_;
  base_internal::KeyClaim autograd_;
};

}  // namespace tutti::ops::cpu
