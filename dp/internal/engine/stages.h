#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "tutti/dp/internal/engine/call_check.h"
#include "tutti/dp/internal/engine/model_run.h"
#include "tutti/dp/internal/engine/ports.h"
#include "tutti/dp/internal/engine/run.h"
#include "tutti/dp/internal/engine/step.h"
#include "tutti/dp/internal/gradients/shard_backward.h"
#include "tutti/dp/internal/ranks/results.h"

namespace tutti::dp::internal {

// One batch on its way through the stages of a call. The caller holds the wrapper and `ranks`.
class Stages {
 public:
  // Plan, refresh and scatter. The ranks then make sure that all got this far, in the same call.
  Stages(Engine& engine, Ranks& ranks, CallKind kind, const Plan& plan, Scatterer& inputs,
         const ShardFunction& function);

  // Run, for a graph that the caller differentiates, or for none.
  Results run_forward();

  // Run with each replica's backward pass, and reduce unless a window can do that once. Returns the
  // extras.
  Results run_backward(Sums& sums);

  // After a failure: whether the function has changed its arguments or a model's buffers.
  bool has_left_trace();

 private:
  bool trains() const { return kind_ == CallKind::kBackward || kind_ == CallKind::kAccumulate; }
  std::vector<ModelRun*> guest_runs() {
    return guests_ ? guests_->runs() : std::vector<ModelRun*>();
  }

  CountKnown when_count_is_known() const;

  ReplicaRange range_of_call() const;
  void prepare();
  void prepare_gradients();
  std::string signature() const;
  void check_dealt() const;

  void run_shards(const std::function<void(ReplicaContext&)>& work);
  Loss call_function(size_t shard, std::vector<Cut>* cuts);
  void run_without_rows();
  std::vector<ShardGraph> make_graphs();
  void differentiate(Sums& sums, Reduction* reduction);
  Results join(bool detach);
  Run::News end(const std::exception_ptr& failure, Results& results, Reduction* reduction);
  void watch_backward(const Results& results);

  Engine& engine_;
  ReplicaSet& replicas_;
  Ranks& ranks_;
  const CallKind kind_;
  const Plan& plan_;
  Scatterer& inputs_;
  const ShardFunction& function_;
  const Coverage coverage_;
  Run run_;

  // None if this rank has no rows. It then runs the one of the Scatterer, but only if the results
  // need their structure from that.
  std::vector<Shard> shards_;
  std::vector<int64_t> rows_by_rank_;
  // Whether a larger batch would be divided.
  bool may_divide_ = false;
  Owners owners_;
  // What must have the same values on every rank.
  std::vector<Term> must_match_;

  // Set if the shards have graphs of their own.
  std::optional<Exits> exits_;
  Ports ports_;
  // Set if each rank has a graph of its own outside the call.
  std::optional<std::vector<Term>> common_leaves_;

  std::unique_ptr<Witness> witness_;
  std::optional<ModelRun> model_;
  std::optional<Guests> guests_;
  // These are by shard.
  std::vector<Value> values_;
  std::vector<Flattened> flattened_;
  std::vector<std::vector<OutsideGradient>> outside_;
};

}  // namespace tutti::dp::internal
