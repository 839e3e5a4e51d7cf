#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tutti/tests/property/case.h"
#include "tutti/tests/property/network.h"

// The models, data and arithmetic of a case. The wrapped run and the reference both use them.
namespace tutti::testing::property {

// The first network, with the second inside if the case registers it there. The reference's
// are `plain`: without checkpoints or TorchScript.
Net make_first(const Case& drawn, bool plain);
Net make_second(const Case& drawn, const Second& second, bool plain);

// Gives the networks the case's training flags and old gradients. `second` may be null.
void prepare(const Case& drawn, Network& first, Network* second);

// Tensors [B, kWidth, kFrames], nested in several ways.
struct Batch {
  at::Tensor x;
  std::optional<at::Tensor> offset;
  std::map<std::string, std::vector<at::Tensor>> terms;
};

struct Data {
  Batch batch;
  // [kFrames, B, kWidth].
  at::Tensor time_major;
  std::vector<double> weights;
  // The rest are [kWidth, kFrames], and the same on all ranks.
  std::vector<at::Tensor> shared;
  at::Tensor captured;
  // What those two come from.
  std::vector<at::Tensor> leaves;
  // The case's hook, unless that would be refused.
  bool hook = false;
};

// The rows from `begin` to `end` of the case's batch, with new leaves. The captured tensor is on
// the device of `first`.
Data make_data(const Case& drawn, int64_t begin, int64_t end, const Network& first);

// The first network's input. `captured` may be undefined.
at::Tensor combine(const Batch& batch, const at::Tensor& time_major,
                   const std::vector<at::Tensor>& shared, const at::Tensor& captured);

// Returns `y`, with the hook if `data` asks for it.
at::Tensor hooked(const Data& data, const at::Tensor& y);

// Passes `y` through the second network as the case says.
at::Tensor through_second(const Case& drawn, at::Tensor y, const Network::Step& forward);

// The loss is `sum / count`, and with two terms `kOtherFactor * other_sum / other_count` more.
struct Terms {
  at::Tensor sum;
  at::Tensor count;
  at::Tensor other_sum;
  at::Tensor other_count;
};
constexpr double kOtherFactor = 0.5;

Terms loss_terms(const Case& drawn, const at::Tensor& x, const at::Tensor& y,
                 const std::vector<double>& weights);

// The loss, if the terms cover the whole batch. A term without a count is zero.
at::Tensor whole_loss(const Case& drawn, const Terms& terms);

struct Outputs {
  at::Tensor loss;
  // Undefined if the case has only totals.
  at::Tensor y;
  // Totals over the batch: of `y`, and of ones.
  at::Tensor total;
  int64_t rows = 0;
  // The mean of the other term, as a loss that does not train.
  at::Tensor extra{};
};

// What a caller does after apply(): one backward pass from the outputs and the penalty.
void backward_from(const Case& drawn, const Outputs& outputs, const at::Tensor& x);

// All that is compared after a run.
struct Outcome {
  Outputs outputs;
  Data data;
  Net first;
  // Null if there is none.
  Net second;
};

}  // namespace tutti::testing::property
