#pragma once

#include <torch/csrc/autograd/function.h>
#include <torch/version.h>

#include <memory>
#include <utility>

// Everything that differs between the LibTorch versions that Tutti supports. No other file tests
// the version. Both builds read these two lines: they refuse an older LibTorch, and warn of a newer
// one.
#define TUTTI_OLDEST_LIBTORCH "2.10"
#define TUTTI_NEWEST_LIBTORCH "2.16"

#define TUTTI_LIBTORCH_SINCE(major, minor) \
  (TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= (major) * 100 + (minor))

// c10d's NCCL process group. From 2.16 on there is only its rewrite, which wants to know its device
// before the first operation. The header needs CUDA's, so its one user includes it by this name.
// NOLINTBEGIN(bugprone-macro-parentheses): a header's name takes none.
#if TUTTI_LIBTORCH_SINCE(2, 16)
#define TUTTI_C10D_NCCL_HEADER <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>
#define TUTTI_C10D_NCCL_GROUP c10d::nccl2::ProcessGroupNCCL
#else
#define TUTTI_C10D_NCCL_HEADER <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
#define TUTTI_C10D_NCCL_GROUP c10d::ProcessGroupNCCL
#endif
// NOLINTEND(bugprone-macro-parentheses)

namespace tutti::base_internal {

inline constexpr bool kNcclGroupBindsDevice = TUTTI_LIBTORCH_SINCE(2, 16);

// How autograd holds a node: std::shared_ptr, and from 2.13 on c10::intrusive_ptr.
using NodePtr = decltype(torch::autograd::Edge::function);

// A new autograd node. A long chain of them is freed without recursion.
template <class Node, class... Args>
auto make_node(Args&&... arguments) {
#if TUTTI_LIBTORCH_SINCE(2, 13)
  return c10::make_intrusive<Node>(std::forward<Args>(arguments)...);
#else
  return std::shared_ptr<Node>(new Node(std::forward<Args>(arguments)...),
                               torch::autograd::deleteNode);
#endif
}

}  // namespace tutti::base_internal
