#include "tutti/tests/property/wrapped.h"

#include <torch/torch.h>

#include <tuple>
#include <utility>
#include <vector>

namespace tutti::testing::property {
namespace {

using at::Tensor;
using Others = std::pair<Tensor, std::vector<Tensor>>;

dp::Options options_for(const Case& drawn, const dp::ProcessGroup& group) {
  return {.micro_batch_rows = drawn.micro_batch_rows,
          .bucket_bytes = drawn.bucket_bytes,
          .group = group,
          .same_batch_on_all_ranks = drawn.same_batch,
          .shard_gradients = drawn.shard_gradients,
          .shards = drawn.shards};
}

auto marked_others(const Data& data) {
  return std::pair(dp::along(1, data.time_major), dp::shared(data.shared));
}

dp::Loss shard_loss(const Case& drawn, const Terms& terms) {
  dp::Loss loss{terms.sum, terms.count};
  if (!drawn.two_terms) return loss;
  return loss + kOtherFactor * dp::Loss{terms.other_sum, terms.other_count};
}

}  // namespace

Wrapped::Wrapped(const Case& drawn, const device::Placement& placement,
                 const dp::ProcessGroup& group)
    : drawn_(drawn),
      split_(drawn.ranks[group.rank()].split),
      first_([&] { return make_first(drawn, /*plain=*/false); }, placement,
             options_for(drawn, group)) {
  if (drawn.second && !first()->second) {
    second_.emplace([&, own = *drawn.second] { return make_second(drawn, own, /*plain=*/false); },
                    placement, options_for(drawn, group));
  }
  prepare(drawn, *first(), second().get());
  if (!drawn.shard_gradients) return;
  optimizer_.emplace(first_, [](const std::vector<Tensor>& share) {
    return std::make_unique<torch::optim::SGD>(share, 0.1);
  });
}

template <class Function>
auto Wrapped::call(const Function& function, const Data& data) {
  const auto others = marked_others(data);
  const auto weights = dp::per_sample(data.weights);
  if (drawn_.way == Way::kBackward)
    return first_.backward(split_, function, data.batch, others, weights);
  if (drawn_.way == Way::kApply) return first_.apply(split_, function, data.batch, others, weights);
  if (drawn_.way == Way::kEvaluate)
    return first_.evaluate(split_, function, data.batch, others, weights);
  auto window = first_.accumulate();
  for (int pass = 1; pass < drawn_.passes; ++pass)
    window.backward(split_, function, data.batch, others, weights);
  auto results = window.backward(split_, function, data.batch, others, weights);
  std::get<0>(results) = window.finish();
  return results;
}

Outputs Wrapped::run(const Data& data) {
  if (drawn_.has_second(Second::Home::kChained)) return run_chained(data);
  const auto function = [&](Net& net, const Batch& batch, const Others& others,
                            const std::vector<double>& weights) {
    const auto y = through_second(
        drawn_,
        hooked(data, net->forward(combine(batch, others.first, others.second, data.captured))),
        [&](const Tensor& h) { return second_ ? second_->forward(h) : net->second->forward(h); });
    const Terms terms = loss_terms(drawn_, batch.x, y, weights);
    return std::tuple(shard_loss(drawn_, terms), y, dp::sum(y.sum(0)), dp::sum(y.size(0)),
                      dp::Loss{terms.other_sum, terms.other_count});
  };
  const auto totals = [&](Net& net, const Batch& batch, const Others& others,
                          const std::vector<double>& weights) {
    const auto [loss, y, total, rows, extra] = function(net, batch, others, weights);
    return std::tuple(loss, total, rows, extra);
  };
  Outputs outputs;
  if (drawn_.totals_only) {
    std::tie(outputs.loss, outputs.total, outputs.rows, outputs.extra) = call(totals, data);
  } else {
    std::tie(outputs.loss, outputs.y, outputs.total, outputs.rows, outputs.extra) =
        call(function, data);
  }
  if (drawn_.way == Way::kApply) backward_from(drawn_, outputs, data.batch.x);
  return outputs;
}

Outputs Wrapped::run_chained(const Data& data) {
  const auto function = [&](Net& net, const Batch& batch, const Others& others) {
    return hooked(data, net->forward(combine(batch, others.first, others.second, data.captured)));
  };
  const auto y =
      through_second(drawn_, first_.apply(split_, function, data.batch, marked_others(data)),
                     [&](const Tensor& h) { return second_->forward(h); });
  const Terms terms = loss_terms(drawn_, data.batch.x, y, data.weights);
  Outputs outputs{.loss = whole_loss(drawn_, terms),
                  .y = y,
                  .total = y.sum(0),
                  .rows = y.size(0),
                  .extra = terms.other_sum / terms.other_count.clamp_min(1)};
  backward_from(drawn_, outputs, data.batch.x);
  return outputs;
}

}  // namespace tutti::testing::property
