#pragma once

#include <functional>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

#include "tutti/dp/internal/batch_norm/batch_norm.h"
#include "tutti/dp/internal/engine/engine.h"
#include "tutti/dp/internal/gradients/shard_graph.h"

// A model's part in one call, under the rules for BatchNorm, parameters and buffers. The wrapper
// that was called has one, and so has each other wrapper that its function calls.
namespace tutti::dp::internal {

// How a call's batch is shared out.
struct Sharing {
  const std::vector<Shard>& shards;
  // Other shards have rows, here or on other ranks.
  bool is_divided;
  // They would have with a larger batch. Refusals go by this, so that they do not depend on the
  // data.
  bool may_divide;
  // Null if the shards need no graphs of their own.
  Exits* exits;
};

class ModelRun {
 public:
  ModelRun(Engine& engine, const Sharing& sharing);

  Engine& engine() const { return engine_; }

  // Runs `work` for the context's shard, on its thread.
  void run(ReplicaContext& context, const std::function<void()>& work);

  // Whether the master's buffers have been written since this was made.
  bool has_written_buffers() const;

  // After all shards: gives the master the buffers of the whole batch, as far as this rank has it.
  void merge_buffers(const Ranks& ranks);

 private:
  Engine& engine_;
  Sharing sharing_;
  int64_t buffer_versions_;
  // By shard.
  std::vector<std::vector<StatisticsUse>> uses_;
};

// The wrappers that a call's function calls, as a generator's loss calls a discriminator. Each
// replica of the host then runs the guest's replica of the same number, on its own thread and rows.
// So the guest's BatchNorm and collectives span the host's whole batch.
class Guests {
 public:
  Guests(Engine& host, const Sharing& sharing) : host_(host), sharing_(sharing) {}

  // Whether the host's replicas may have only part of its batch.
  bool may_divide() const { return sharing_.may_divide; }

  // Throws std::logic_error if the host has Options::shards, and the wrapper would divide a shard.
  void check_shards(Engine& guest) const;

  // Whether the wrapper has a replica on the device of each of the host's.
  bool can_admit(Engine& guest) const;

  // The first replica to ask refreshes and links the guest, which is then held until the host's
  // call ends.
  ModelRun& admit(Engine& guest);

  // Only once the replicas have stopped.
  std::vector<ModelRun*> runs();

 private:
  struct Guest {
    std::shared_ptr<Engine> engine;
    Engine::Held held;
    ModelRun run;
  };

  Engine& host_;
  Sharing sharing_;
  std::thread::id caller_ = std::this_thread::get_id();
  std::mutex mutex_;
  std::list<Guest> guests_;
};

// Before a call, for a step of the thread `loop` that may be taken back.
void note_buffers(const ReplicaSet& replicas, std::thread::id loop = std::this_thread::get_id());

// Whether a replica of some wrapper's call is asking, which may have only part of that call's
// batch.
bool caller_has_shard();

// share_buffers for every wrapper that was a guest on any rank. `own` are those of this one.
void share_buffers_of_guests(const std::vector<ModelRun*>& own, Ranks& ranks,
                             const std::vector<int64_t>& rows);

}  // namespace tutti::dp::internal
