// The products are ATen's. No scores are kept for the backward pass, which computes them again.

#include "tutti/internal/ops/attention.h"

#include <ATen/Functions.h>

#include <algorithm>
#include <cmath>

#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/ops/cuda/device/attention.h"
#include "tutti/internal/ops/cuda/launch.h"

namespace tutti::ops::cuda {
namespace {

using enum HeadShape::Part;

// The operator's inputs, head by head and in the type of the joint projection.
class Heads {
 public:
  Heads(const Attention& op, const Tensors& in)
      : joint_(in[Attention::kQueryKeyValue]),
        padding_(op.padding),
        rows_(joint_.size(0)),
        frames_(joint_.size(1)),
        count_(in[Attention::kContentBias].size(0)),
        size_(in[Attention::kContentBias].size(1)),
        parts_(at::empty({4, count_ * rows_, frames_, size_}, joint_.options())),
        distances_(
            at::constant_pad_nd(in[Attention::kDistances].to(joint_.scalar_type()), {0, 0, 0, kRun})
                .view({-1, count_, size_})
                .transpose(0, 1)) {
    Launch launch(joint_.device());
    launch.run(
        thread_for_each_run(rows_ * frames_ * count_, size_),
        SplitHeads{shape(), launch.floats(joint_), launch.floats(in[Attention::kContentBias]),
                   launch.floats(in[Attention::kPositionBias]), launch.floats(parts_)});
  }

  at::Tensor attend() const {
    at::Tensor out = at::empty({rows_, frames_, count_ * size_}, joint_.options());
    for (int64_t first = 0; first < frames_; first += Attention::kQueriesInBlock) {
      const int64_t queries = std::min(Attention::kQueriesInBlock, frames_ - first);
      by_head(out.narrow(1, first, queries))
          .copy_(weights(first, queries).bmm(parts_[kValue]).unflatten(0, {count_, rows_}));
    }
    return out;
  }

  // The gradients of the operator's inputs.
  Tensors attend_back(const at::Tensor& gradient) const {
    const at::Tensor dy = by_head(gradient).reshape({-1, frames_, size_});
    const at::Tensor weight = weights(0, frames_), by_key = dy.bmm(parts_[kValue].mT());
    Launch launch(joint_.device());
    const ScoreShape all = scores(launch, frames_);
    const at::Tensor by_distance =
        at::empty({count_, rows_ * frames_, all.distances()}, joint_.options());
    launch.run(warp_for_each(count_ * rows_ * frames_),
               ShiftedSoftmaxBack{all, launch.floats(weight), launch.floats(by_key),
                                  launch.floats(by_distance)});

    const at::Tensor slopes = at::empty(parts_.sizes(), parts_.options());
    const auto multiply = [&](HeadShape::Part part, const at::Tensor& a, const at::Tensor& b) {
      at::Tensor out = slopes[part].view({a.size(0), -1, size_});
      at::bmm_out(out, a, b);
    };
    multiply(kContentQuery, by_key, parts_[kKey]);
    multiply(kPositionQuery, by_distance, distances_.narrow(1, 0, all.distances()));
    multiply(kKey, by_key.mT(), parts_[kContentQuery]);
    multiply(kValue, weight.mT(), dy);
    const at::Tensor of_joint = at::empty(joint_.sizes(), joint_.options());
    launch.run(thread_for_each_run(rows_ * frames_ * count_, size_),
               JoinHeads{shape(), launch.floats(slopes), launch.floats(of_joint)});
    const at::Tensor of_distances =
        by_distance.mT().bmm(parts_[kPositionQuery].view({count_, -1, size_}));
    const at::Tensor of_biases =
        slopes.narrow(0, 0, 2).view({2, count_, -1, size_}).sum(2, /*keepdim=*/false, at::kFloat);
    return {of_joint, of_distances.narrow(1, 0, 2 * frames_ - 1).transpose(0, 1).flatten(1),
            of_biases[kContentQuery], of_biases[kPositionQuery]};
  }

 private:
  HeadShape shape() const { return {rows_ * frames_, count_, size_}; }

  ScoreShape scores(Launch& launch, int64_t queries) const {
    return {launch.data<bool>(padding_),
            count_,
            rows_,
            queries,
            frames_,
            static_cast<float>(1 / std::sqrt(size_))};
  }

  // [B, Q, width] as [H, B, Q, size].
  at::Tensor by_head(const at::Tensor& x) const {
    return x.unflatten(2, {count_, size_}).permute({2, 0, 1, 3});
  }

  // [H * B, queries, T]
  at::Tensor weights(int64_t first, int64_t queries) const {
    const at::Tensor some = parts_.narrow(2, first, queries);
    Launch launch(joint_.device());
    const ScoreShape block = scores(launch, queries);
    const at::Tensor near = distances_.narrow(1, frames_ - first - queries, block.distances());
    const at::Tensor by_distance = some[kPositionQuery].reshape({count_, -1, size_}).bmm(near.mT());
    at::Tensor by_key = some[kContentQuery].bmm(parts_[kKey].mT());
    launch.run(warp_for_each(count_ * rows_ * queries),
               ShiftedSoftmax{block, launch.floats(by_key), launch.floats(by_distance)});
    return by_key;
  }

  const base_internal::NoAutocast no_autocast_;
  at::Tensor joint_, padding_;
  int64_t rows_, frames_, count_, size_;
  // [4, H * B, T, size]
  at::Tensor parts_;
  // [H, 2T - 1 and some zeros, size]
  at::Tensor distances_;
};

Tensors attention_forward(const Attention& op, const Tensors& in) {
  return {Heads(op, in).attend()};
}

Tensors attention_backward(const Attention& op, const BackwardArguments& arguments) {
  return Heads(op, arguments.inputs).attend_back(arguments.gradients[0]);
}

const GpuBackend<FusedKernel<Attention>> kAttention({attention_forward, attention_backward});

}  // namespace
}  // namespace tutti::ops::cuda
