#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

// Many tensors as a few flat ones, since a transfer costs the same for a small tensor as for a
// fairly large one.
namespace tutti::dp::internal {

inline constexpr int64_t kDefaultBucketBytes = 25 << 20;

// Tensors of one dtype and device, by their places in a list.
struct Bucket {
  std::vector<size_t> members;
  at::ScalarType dtype;
  c10::Device device;
  int64_t numel = 0;
};

// Whether a tensor can be part of a flat one.
bool is_dense(const at::Tensor& tensor);
// Whether it is dense and has neither gaps nor overlaps, so that a copy can have its strides.
bool is_compact(const at::Tensor& tensor);
// A copy of a dense tensor, with the strides of `like` if that is compact, and else contiguous.
at::Tensor copy_laid_out_as(const at::Tensor& tensor, const at::Tensor& like);

// A type that both Gloo and NCCL can add, and whose sums neither overflow nor round early.
at::ScalarType type_in_transit(at::ScalarType type);
// A flat tensor's memory as real numbers.
at::Tensor as_real(const at::Tensor& flat);
// A flat tensor that changes no bit of what it is added to, not even the sign of a zero.
at::Tensor neutral(int64_t elements, const at::TensorOptions& options);
// A copy of a dense tensor's values, as bytes.
at::Tensor flat_bytes(const at::Tensor& tensor);

// The tensors at those places of the list, such as a bucket's members.
std::vector<at::Tensor> at_places(const std::vector<at::Tensor>& tensors,
                                  const std::vector<size_t>& places);

// Groups the dense tensors, last first, since that is the order in which gradients appear. A bucket
// is closed once it has `bytes`.
std::vector<Bucket> make_buckets(const std::vector<at::Tensor>& tensors, int64_t bytes);

// A new flat tensor of the members. One that is not dense is neutral, with as many elements as
// `like` has.
at::Tensor pack(const Bucket& bucket, const std::vector<at::Tensor>& tensors,
                const std::vector<at::Tensor>& like, c10::Device device);

// Sets the members of `tensors` to parts of `flat`, shaped as in `like`.
void unpack(const Bucket& bucket, const at::Tensor& flat, const std::vector<at::Tensor>& like,
            std::vector<at::Tensor>& tensors);

// move_to for a list, with one transfer a bucket. Differentiable.
std::vector<at::Tensor> move_all(const std::vector<at::Tensor>& tensors, c10::Device device,
                                 int64_t bytes);

// Gives each defined target its source's values, type and shape, unseen by autograd and by version
// counters. A target keeps its device, which the source must share, and if it can its memory.
void overwrite(const std::vector<at::Tensor>& targets, const std::vector<at::Tensor>& sources);

}  // namespace tutti::dp::internal
