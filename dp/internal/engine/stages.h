#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "tutti/dp/internal/engine/joint_graph.h"
#include "tutti/dp/internal/engine/model_run.h"
#include "tutti/dp/internal/engine/step.h"
#include "tutti/dp/internal/gradients/reducer.h"
#include "tutti/dp/internal/gradients/replica_backward.h"
#include "tutti/dp/internal/ranks/outside.h"
#include "tutti/dp/internal/ranks/results.h"

namespace tutti::dp::internal {

// One batch on its way through the stages of a call. step.cc puts them in order.
class Stages {
 public:
  enum class Kind { kApply, kEvaluate, kBackward, kAccumulate };

  Stages(Engine& engine, Kind kind, const Plan& plan, Scatterer& inputs,
         const ShardFunction& function);

  // Null if the call does not involve other ranks.
  Peers* peers() const { return peers_; }

  // Plan, refresh and scatter. The ranks then make sure that all got this far, in the same call.
  void prepare();
  // For the reducer of a training call. Under Options::shard_gradients, every rank must ask.
  ReducerSetup reducer_setup() const;
  // Whether a window must add up the replicas' gradients after each batch.
  bool reduces_each_batch() const { return !owners_.empty() || same_bits_; }

  // Run, for a graph that the caller differentiates, or for none.
  Results run_forward();

  // Run, with each replica's own backward. A reducer, if given, hears of gradients as they come.
  // Returns the extras.
  Results run_backward(Sums& sums, Reducer* reducer);
  // After that, in a window: the loss of this batch, over all ranks.
  at::Tensor mean_of_batch() const;

 private:
  bool trains() const { return kind_ == Kind::kBackward || kind_ == Kind::kAccumulate; }
  // Such ranks add up their shards' terms one by one, and not their own totals.
  bool same_bits_across_ranks() const { return same_bits_ && peers_ != nullptr; }

  void prepare_alone();
  void prepare_for_same_bits();
  void prepare_for_ranks();
  void meet_ranks(const std::exception_ptr& failure);

  void run_shards(RendezvousOptions collectives, const std::function<void(ReplicaContext&)>& work);
  std::vector<Value> run_function(Peers* peers);
  std::vector<Value> run_without_rows();
  std::vector<Value> differentiate(Sums& sums, Reducer* reducer, CountKnown count);
  Loss over_all_ranks(const Loss& own) const;
  Results join(std::vector<Value> values);
  void watch_backward(const Results& results);

  // What throws on one rank throws on all. Otherwise the ranks end with the same buffers.
  void end(const std::exception_ptr& failure, Reducer* reducer = nullptr);
  void settle(Results& results);

  Engine& engine_;
  ReplicaSet& replicas_;
  const Kind kind_;
  const Plan& plan_;
  Scatterer& inputs_;
  const ShardFunction& function_;
  Peers* const peers_;
  // Options::same_batch_on_all_ranks, if that applies.
  const bool same_batch_;
  // Options::shards, if that applies.
  const bool same_bits_;
  const Coverage coverage_;

  std::vector<Shard> shards_;
  // This rank has no rows. Its one shard is run only if results need their structure from it.
  bool idle_ = false;
  std::vector<int64_t> rows_by_rank_;
  // By shard, if the call trains and has same_bits_across_ranks().
  std::vector<Loss> losses_;
  Loss loss_of_batch_;
  Owners owners_;
  RankArguments for_ranks_;
  std::shared_ptr<JointGraph> graph_;

  CallSeed seed_;
  std::optional<ModelRun> model_;
  std::optional<Guests> guests_;
  // By replica.
  std::vector<NodeRange> may_recompute_;
  bool guests_on_any_rank_ = false;
};

}  // namespace tutti::dp::internal
