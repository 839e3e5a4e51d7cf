#include <ATen/Functions.h>

#include "tutti/internal/ops/attention.h"
#include "tutti/internal/ops/cpu/attention/relative_rows.h"
#include "tutti/internal/ops/cpu/floats.h"
#include "tutti/internal/ops/cpu/threads.h"

namespace tutti::ops::cpu {
namespace {

using enum Attention::Input;

void for_heads(const Attention& op, const Tensors& in,
               c10::function_ref<void(const AttentionHead&, int64_t, int64_t)> work) {
  const int64_t frames = in[kQueryKeyValue].size(1), heads = in[kContentBias].size(0),
                size = in[kContentBias].size(1), width = heads * size;
  for_ranges(
      in[kQueryKeyValue].size(0) * heads, frames * frames * size / 8,
      [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          const int64_t row = i / heads, column = i % heads * size;
          work({frames, width, size, floats(in[kQueryKeyValue]) + row * frames * 3 * width + column,
                floats(in[kDistances]) + column, floats(in[kContentBias]) + column,
                floats(in[kPositionBias]) + column, op.padding.data_ptr<bool>() + row * frames},
               row, column);
        }
      });
}

Tensors attention_forward(const Attention& op, const Tensors& in) {
  const at::Tensor& x = in[kQueryKeyValue];
  const at::Tensor out = at::empty({x.size(0), x.size(1), in[kDistances].size(1)}, x.options());
  for_heads(op, in, [&](const AttentionHead& head, int64_t row, int64_t column) {
    attend(head, floats(out) + row * out.stride(0) + column);
  });
  return {out};
}

Tensors attention_backward(const Attention& op, const BackwardArguments& arguments) {
  const Tensors& in = arguments.inputs;
  // Row by row and then summed, so that the threads do not decide the order.
  const int64_t rows = in[kQueryKeyValue].size(0);
  Tensors result;
  for (const at::Tensor& input : in) {
    result.push_back(
        at::zeros({rows, input.numel() / (result.empty() ? rows : 1)}, input.options()));
  }
  for_heads(op, in, [&](const AttentionHead& head, int64_t row, int64_t column) {
    const auto part = [&](Attention::Input i) {
      return floats(result[i]) + row * result[i].size(1) + column;
    };
    attend_back(head, floats(arguments.gradients[0]) + row * head.frames * head.width + column,
                {part(kQueryKeyValue), part(kDistances), part(kContentBias), part(kPositionBias)});
  });
  for (size_t i = 0; i < in.size(); ++i) {
    result[i] = (i == kQueryKeyValue ? result[i] : result[i].sum(0)).view(in[i].sizes());
  }
  return result;
}

const Backend<FusedKernel<Attention>> kAttention(c10::kCPU,
                                                 {attention_forward, attention_backward});

}  // namespace
}  // namespace tutti::ops::cpu
