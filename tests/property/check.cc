#include "tutti/tests/property/check.h"

#include <torch/torch.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include "tutti/tests/property/reference.h"
#include "tutti/tests/property/wrapped.h"
#include "tutti/tests/support/checks.h"

namespace tutti::testing::property {
namespace {

using at::Tensor;

uint64_t number_from(const char* variable, uint64_t fallback) {
  const char* setting = std::getenv(variable);
  return setting ? std::stoull(setting) : fallback;
}

device::Placement placement_of(const RankPart& part, const CheckOptions& options) {
  const auto all = options.place(static_cast<int>(part.devices.size()));
  auto placement = all;
  for (size_t i = 0; i < part.devices.size(); ++i)
    placement.devices[i] = all.devices[part.devices[i]];
  return placement;
}

// Across ranks a captured tensor cannot get its gradient, and the call must leave none behind.
void expect_refusal(const Case& drawn, Wrapped& wrapped, const Data& data) {
  auto tensors = data.leaves;
  tensors.push_back(data.batch.x);
  std::vector<std::pair<Tensor, Tensor>> buffers;
  for (const auto& net : {wrapped.first(), wrapped.second()}) {
    if (!net) continue;
    for (const auto& parameter : net->parameters()) tensors.push_back(parameter);
    for (const auto& buffer : net->buffers()) buffers.emplace_back(buffer, buffer.clone());
  }
  std::vector<Tensor> before;
  for (const auto& tensor : tensors)
    before.push_back(tensor.grad().defined() ? tensor.grad().clone() : Tensor());

  if (drawn.rows() > 0) {
    EXPECT_THAT(error_of([&] { wrapped.run(data); }), says("dp::shared"));
  }
  for (size_t i = 0; i < tensors.size(); ++i) EXPECT_TRUE(close(tensors[i].grad(), before[i], 0));
  // The forward pass has run, and may have counted the batch.
  for (const auto& [buffer, value] : buffers) buffer.copy_(value);
}

Tensor rows_of(const Tensor& whole, const RankPart& part) {
  return whole.defined() ? whole.slice(0, part.begin, part.end) : whole;
}

void expect_same(const Outcome& actual, const Outcome& expected, const RankPart& part) {
  EXPECT_TRUE(close(actual.outputs.y, rows_of(expected.outputs.y, part)));
  EXPECT_TRUE(close(actual.outputs.loss, expected.outputs.loss));
  EXPECT_TRUE(close(actual.outputs.total, expected.outputs.total));
  EXPECT_TRUE(close(actual.outputs.extra, expected.outputs.extra));
  EXPECT_EQ(actual.outputs.rows, expected.outputs.rows);
  // A rank without rows runs no backward pass.
  EXPECT_TRUE(close(actual.data.batch.x.grad(), part.begin == part.end
                                                    ? Tensor()
                                                    : rows_of(expected.data.batch.x.grad(), part)));
  for (size_t i = 0; i < actual.data.leaves.size(); ++i) {
    const auto& leaf = actual.data.leaves[i];
    EXPECT_TRUE(close(leaf.grad(), expected.data.leaves[i].grad())) << "for leaf " << i;
    EXPECT_TRUE(!leaf.grad().defined() || leaf.grad().device() == leaf.device());
  }
  EXPECT_TRUE(same_gradients(*actual.first, *expected.first));
  EXPECT_TRUE(same_buffers(*actual.first, *expected.first));
  if (!expected.second) return;
  EXPECT_TRUE(same_gradients(*actual.second, *expected.second));
  EXPECT_TRUE(same_buffers(*actual.second, *expected.second));
}

// Leaves a gradient that another rank keeps to that rank's check, and makes sure that there is one.
void skip_others_gradients(const Net& actual, const Net& expected, const dp::ProcessGroup& group) {
  const auto ours = actual->parameters();
  const auto theirs = expected->parameters();
  std::string kept;
  for (size_t i = 0; i < ours.size(); ++i) {
    const Tensor gradient = ours[i].grad();
    const bool elsewhere = gradient.defined() && error_of([&] {
                                                   gradient.sum();
                                                 }).find("another rank keeps") != std::string::npos;
    kept += elsewhere ? '-' : '+';
    if (!elsewhere) continue;
    EXPECT_TRUE(theirs[i].grad().defined()) << "for parameter " << i;
    ours[i].mutable_grad() = theirs[i].grad();
  }
  const auto all = group.all_gather(kept);
  for (size_t i = 0; i < ours.size(); ++i)
    EXPECT_TRUE(std::ranges::any_of(all, [&](const std::string& each) { return each[i] == '+'; }));
}

void expect_hook_refused(const Case& drawn, const RankPart& part, const CheckOptions& options) {
  Wrapped wrapped(drawn, placement_of(part, options), options.group);
  Data data = make_data(drawn, part.begin, part.end, *wrapped.first());
  data.hook = true;
  data.captured.reset();
  EXPECT_THAT(error_of([&] { wrapped.run(data); }), says(drawn.hook_refusal()));
}

void check_case(const Case& drawn, const CheckOptions& options) {
  const RankPart& part = drawn.ranks[options.group.rank()];
  if (drawn.hook_refusal() && drawn.rows() > 0) expect_hook_refused(drawn, part, options);
  Wrapped wrapped(drawn, placement_of(part, options), options.group);
  Data data = make_data(drawn, part.begin, part.end, *wrapped.first());
  if (drawn.script == Script::kWarm) warm_script();
  if (drawn.ranks.size() > 1 && drawn.way != Way::kEvaluate && data.captured.defined() &&
      data.captured.requires_grad()) {
    expect_refusal(drawn, wrapped, data);
    // The remedy that the error names.
    data.shared.push_back(std::exchange(data.captured, {}));
  }
  const Outputs outputs = wrapped.run(data);
  const Outcome expected = run_reference(drawn);
  if (drawn.shard_gradients) skip_others_gradients(wrapped.first(), expected.first, options.group);
  expect_same({outputs, data, wrapped.first(), wrapped.second()}, expected, part);
}

}  // namespace

void check_cases(const CheckOptions& options) {
  const uint64_t first = number_from("TUTTI_PROPERTY_SEED", options.first_seed);
  const uint64_t cases = number_from("TUTTI_PROPERTY_CASES", options.cases);
  for (uint64_t seed = first; seed < first + cases; ++seed) {
    const Case drawn = draw_case(seed, options.group.size());
    SCOPED_TRACE(describe(drawn));
    EXPECT_NO_THROW(check_case(drawn, options));
    const auto verdicts = options.group.all_gather(::testing::Test::HasFailure() ? "failed" : "");
    ASSERT_EQ(std::ranges::count(verdicts, "failed"), 0) << "ranks have failed";
  }
}

}  // namespace tutti::testing::property
