#include "tutti/tests/property/reference.h"

#include <torch/torch.h>

namespace tutti::testing::property {

Outcome run_reference(const Case& drawn) {
  const auto first = make_first(drawn, /*plain=*/true);
  auto second = first->second;
  if (drawn.second && !second) second = make_second(drawn, *drawn.second, /*plain=*/true);
  prepare(drawn, *first, second.get());
  const Data data = make_data(drawn, 0, drawn.rows(), *first);
  Outputs outputs{.loss = at::zeros({}, at::kDouble), .y = {}, .total = {}, .rows = drawn.rows()};
  const at::AutoGradMode grad_mode(drawn.way != Way::kEvaluate);
  for (int pass = 0; pass < drawn.passes; ++pass) {
    outputs.y = through_second(drawn,
                               hooked(data, first->forward(combine(data.batch, data.time_major,
                                                                   data.shared, data.captured))),
                               [&](const at::Tensor& y) { return second->forward(y); });
    const Terms terms = loss_terms(drawn, data.batch.x, outputs.y, data.weights);
    outputs.loss = outputs.loss + whole_loss(drawn, terms) / drawn.passes;
    outputs.extra = terms.other_sum / terms.other_count.clamp_min(1);
  }
  outputs.total = outputs.y.sum(0);
  if (drawn.totals_only) outputs.y.reset();
  if (drawn.way == Way::kApply) {
    backward_from(drawn, outputs, data.batch.x);
  } else if (drawn.way != Way::kEvaluate && drawn.rows() > 0) {
    outputs.loss.backward();
  }
  return {outputs, data, first, second};
}

}  // namespace tutti::testing::property
