#include "tutti/kernels/transducer_loss.h"

#include <ATen/TensorOperators.h>
#include <c10/core/GradMode.h>
#include <c10/util/Exception.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/autograd/functions/utils.h>

#include <algorithm>

#include "tutti/internal/ops/transducer_lattice.h"
#include "tutti/internal/ops/transducer_moves.h"

namespace tutti::kernels {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct ScoreMoves : torch::autograd::Function<ScoreMoves> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& logits,
                            const at::Tensor& labels, int64_t blank) {
    const ops::Moves moves = ops::score_moves(logits, labels, blank);
    context->save_for_backward({logits, labels, moves.log_totals});
    context->saved_data["blank"] = blank;
    return moves.log_probs;
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    TORCH_CHECK(!c10::GradMode::is_enabled() && !torch::autograd::isFwGradDefined(gradients[0]),
                "transducer_loss has no second derivative");
    const variable_list saved = context->get_saved_variables();
    const int64_t blank = context->saved_data["blank"].toInt();
    return {ops::logit_gradient(saved[0], saved[1], blank, saved[2], gradients[0]), {}, {}};
  }
};

bool holds_integers(const at::Tensor& tensor) {
  return c10::isIntegralType(tensor.scalar_type(), /*includeBool=*/false);
}

at::Tensor in_range(const char* name, const at::Tensor& values, int64_t most, c10::Device device) {
  TORCH_CHECK_VALUE(!values.is_cpu() || !(values.lt(0) | values.gt(most)).any().item<bool>(),
                    "transducer_loss: ", name, " must be from 0 to ", most);
  return values.to(device, at::kLong, /*non_blocking=*/!device.is_cpu()).clamp(0, most);
}

}  // namespace

at::Tensor transducer_loss(const at::Tensor& logits, const at::Tensor& targets,
                           const at::Tensor& logit_lengths, const at::Tensor& target_lengths,
                           int64_t blank, at::IntArrayRef durations) {
  TORCH_CHECK_VALUE(
      logits.is_floating_point() && logits.dim() == 4 && logits.size(2) > 0 && logits.size(3) > 1,
      "transducer_loss: logits must be floating point [B, T, U + 1, 2 or more], not ",
      logits.toString(), logits.sizes());
  TORCH_CHECK_NOT_IMPLEMENTED(
      !torch::autograd::isFwGradDefined(logits),
      "transducer_loss has no forward-mode derivative; use backward() for its gradient");
  const int64_t rows = logits.size(0);
  const int64_t longest = logits.size(2) - 1;
  const int64_t classes = logits.size(3) - std::ssize(durations);
  TORCH_CHECK_VALUE(durations.empty() || (classes > 1 && std::ranges::min(durations) >= 0 &&
                                          std::ranges::max(durations) > 0),
                    "transducer_loss: the durations ", durations,
                    " must not be negative or all zero, and must leave 2 of the ", logits.size(3),
                    " logits for classes");
  TORCH_CHECK_VALUE(holds_integers(targets) && targets.dim() == 2 && targets.size(0) == rows &&
                        targets.size(1) >= longest,
                    "transducer_loss: targets must be integers [", rows, ", at least ", longest,
                    "], not ", targets.toString(), targets.sizes());
  for (const at::Tensor& lengths : {logit_lengths, target_lengths}) {
    TORCH_CHECK_VALUE(holds_integers(lengths) && lengths.dim() == 1 && lengths.size(0) == rows,
                      "transducer_loss: lengths must be ", rows, " integers, not ",
                      lengths.toString(), lengths.sizes());
  }
  TORCH_CHECK_VALUE(blank >= -classes && blank < classes, "transducer_loss: blank ", blank,
                    " is not one of the ", classes, " classes");
  blank = (blank + classes) % classes;

  const c10::Device device = logits.device();
  const at::Tensor frames = in_range("logit_lengths", logit_lengths, logits.size(1), device);
  const at::Tensor lengths = in_range("target_lengths", target_lengths, longest, device);
  const at::Tensor labels =
      in_range("targets", ops::labels_of(targets, lengths, longest, blank), classes - 1, device);
  if (durations.empty())
    return ops::lattice_loss(ScoreMoves::apply(logits, labels.unsqueeze(1), blank), frames,
                             lengths);
  const at::Tensor moves =
      ScoreMoves::apply(logits.narrow(3, 0, classes), labels.unsqueeze(1), blank);
  // The padding may not be finite.
  const auto is_past = [&](int64_t axis, const at::Tensor& ends) {
    return at::arange(logits.size(axis), ends.options()).ge(ends.unsqueeze(1));
  };
  const at::Tensor padding =
      is_past(1, frames).unsqueeze(2).logical_or(is_past(2, lengths.add(1)).unsqueeze(1));
  const at::Tensor of_durations = logits.slice(3, classes)
                                      .masked_fill(padding.unsqueeze(3), 0)
                                      .log_softmax(3, moves.scalar_type());
  return ops::lattice_loss(at::cat({moves, of_durations}, 3), frames, lengths, durations);
}

}  // namespace tutti::kernels
