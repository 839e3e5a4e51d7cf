#include "tutti/tests/property/check.h"

#include <torch/torch.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tutti/dp/sampler.h"
#include "tutti/internal/base/thread_budget.h"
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

RankPart part_of(const Case& drawn, const dp::ProcessGroup& group) {
  RankPart part = drawn.ranks[group.rank()];
  if (drawn.shards == 0 || drawn.same_batch) return part;
  std::vector<int64_t> rows(drawn.rows());
  std::iota(rows.begin(), rows.end(), 0);
  const auto own = dp::rank_share(rows, group, drawn.shards);
  part.begin = own.empty() ? 0 : own.front();
  part.end = part.begin + std::ssize(own);
  return part;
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
  // The caller's backward pass has been through a chained network before it comes to the refusal.
  const size_t passed =
      drawn.has_second(Second::Home::kChained) ? wrapped.second()->parameters().size() : 0;
  const size_t spared = tensors.size() - passed;
  for (size_t i = 0; i < spared; ++i) EXPECT_TRUE(close(tensors[i].grad(), before[i], 0));
  for (size_t i = spared; i < tensors.size(); ++i) tensors[i].mutable_grad() = before[i];
  // The forward pass has run, and may have counted the batch.
  for (const auto& [buffer, value] : buffers) buffer.copy_(value);
}

Tensor rows_of(const Tensor& whole, const RankPart& part) {
  return whole.defined() ? whole.slice(0, part.begin, part.end) : whole;
}

void expect_same(const Outcome& actual, const Outcome& expected, const RankPart& part,
                 double tolerance) {
  EXPECT_TRUE(close(actual.outputs.y, rows_of(expected.outputs.y, part), tolerance));
  EXPECT_TRUE(close(actual.outputs.loss, expected.outputs.loss, tolerance));
  EXPECT_TRUE(close(actual.outputs.total, expected.outputs.total, tolerance));
  EXPECT_TRUE(close(actual.outputs.extra, expected.outputs.extra, tolerance));
  EXPECT_EQ(actual.outputs.rows, expected.outputs.rows);
  // A rank without rows runs no backward pass.
  const Tensor slope =
      part.begin == part.end ? Tensor() : rows_of(expected.data.batch.x.grad(), part);
  EXPECT_TRUE(close(actual.data.batch.x.grad(), slope, tolerance));
  for (size_t i = 0; i < actual.data.leaves.size(); ++i) {
    const auto& leaf = actual.data.leaves[i];
    EXPECT_TRUE(close(leaf.grad(), expected.data.leaves[i].grad(), tolerance)) << "for leaf " << i;
    EXPECT_TRUE(!leaf.grad().defined() || leaf.grad().device() == leaf.device());
  }
  EXPECT_TRUE(same_gradients(*actual.first, *expected.first, tolerance));
  EXPECT_TRUE(same_buffers(*actual.first, *expected.first, tolerance));
  if (!expected.second) return;
  EXPECT_TRUE(same_gradients(*actual.second, *expected.second, tolerance));
  EXPECT_TRUE(same_buffers(*actual.second, *expected.second, tolerance));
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

bool refuses_captured(const Case& drawn) {
  return drawn.ranks.size() > 1 && drawn.way != Way::kEvaluate && drawn.captured &&
         *drawn.captured != Source::kConstant;
}

// The remedy that the error names.
void share_captured(Data& data) { data.shared.push_back(std::exchange(data.captured, {})); }

// The case without the group, on one device and one thread.
Outcome run_alone(const Case& drawn, const CheckOptions& options) {
  const base_internal::ThreadBudget budget(1);
  const Case alone = on_one_device(drawn);
  Wrapped wrapped(alone, options.place(1), dp::ProcessGroup::alone());
  Data data = make_data(alone, 0, alone.rows(), *wrapped.first());
  if (refuses_captured(drawn)) share_captured(data);
  return {wrapped.run(data), data, wrapped.first(), wrapped.second()};
}

void check_case(const Case& drawn, const CheckOptions& options) {
  const RankPart part = part_of(drawn, options.group);
  if (drawn.hook_refusal() && drawn.rows() > 0) expect_hook_refused(drawn, part, options);
  const auto placement = placement_of(part, options);
  std::optional<Outcome> alone;
  // CUDA repeats its bits only with settings for the whole process.
  if (drawn.shards > 0 && !placement.devices[0].is_cuda()) alone = run_alone(drawn, options);

  Wrapped wrapped(drawn, placement, options.group);
  Data data = make_data(drawn, part.begin, part.end, *wrapped.first());
  if (drawn.script == Script::kWarm) warm_script();
  if (refuses_captured(drawn)) {
    expect_refusal(drawn, wrapped, data);
    share_captured(data);
  }
  const Outcome actual{wrapped.run(data), data, wrapped.first(), wrapped.second()};
  const Outcome expected = run_reference(drawn);
  if (drawn.shard_gradients)
    skip_others_gradients(actual.first, alone ? alone->first : expected.first, options.group);
  expect_same(actual, expected, part, /*tolerance=*/1e-9);
  if (!alone) return;
  SCOPED_TRACE("against the same shards on one device");
  expect_same(actual, *alone, part, /*tolerance=*/0);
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
