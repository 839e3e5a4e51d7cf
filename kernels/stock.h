#pragma once

#ifdef TUTTI_NO_STOCK_KERNELS
#error "tutti::stock needs Highway 1.3+ and mimalloc 3+. Add their prefix to CMAKE_PREFIX_PATH."
#endif

namespace tutti::kernels {

// Makes unmodified torch::nn layers faster on the CPU, in the whole process, with or without
// DataParallel:
//
//   int main() {
//     tutti::kernels::accelerate_stock_layers();
//     ...
//
// It replaces LibTorch's float32 kernels for convolutions, norms, attention, recurrent layers and
// more, and gives CPU tensors an allocator that keeps its memory. Values, gradients, shapes and
// strides stay LibTorch's, up to rounding and dropout's draws. docs/stock_layers.md says what is
// covered.
//
// Call it before any other thread uses LibTorch. Further calls change nothing. Throws
// std::runtime_error if another library has replaced one of the same kernels.
void accelerate_stock_layers();

}  // namespace tutti::kernels
