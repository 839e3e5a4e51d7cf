#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tutti/device/policy.h"
#include "tutti/dp/collective/process_group.h"
#include "tutti/internal/io/json.h"
#include "tutti/internal/trainer/output_folder.h"
#include "tutti/internal/trainer/precision.h"
#include "tutti/train/checkpoints.h"

// The loop that the reference trainers share: progress, metrics, checkpoints, signals and ranks.
namespace tutti::trainer {

// The limit of dp::Options::shards.
inline constexpr int64_t kMostShards = 1024;

struct RunOptions {
  // Empty for a fresh folder under runs/.
  std::filesystem::path out = {};
  bool resume = false;
  std::string devices = "auto";
  Precision precision = Precision::kFloat32;
  uint64_t seed = 0;
  // For dp::Options::shards. If unset, a resumed run takes its checkpoint's, and any other has 0.
  std::optional<int64_t> shards = std::nullopt;
  // Steps between logged losses; zero for none.
  int64_t log_every = 0;
  // Between checkpoints within an epoch. Every epoch ends with one too.
  double checkpoint_seconds = 300;
  dp::ProcessGroup group = {};
};

// Whether the run will start from a checkpoint, and a setting in that checkpoint's plan, or null.
// They serve what must be known before there is a task to load it into. Every rank must ask.
bool will_resume(const RunOptions& options);
io::Json recorded(const RunOptions& options, const std::string& flag);

struct Step {
  int64_t epoch = 1;  // From 1.
  int64_t index = 0;  // Within the epoch, from 0.
  // The share of the run that is done in the middle of this step.
  double progress = 0;
  int64_t number = 0;  // Within the run, from 0.
};

// Both 0-d, on one device.
struct StepResult {
  at::Tensor loss;
  at::Tensor skipped;
};

// What a run trains. So that it can resume exactly, a step may depend only on what add_to() adds,
// on the plan, on its place in the run, and on LibTorch's CPU generator, which the run seeds before
// each.
class Task {
 public:
  virtual ~Task() = default;

  // What must be the same on every rank and in a resumed run, under names that users know.
  virtual io::Json plan() const = 0;
  // Adds "model", its optimizers and any other state. A run overwrites them only before it first
  // calls begin_epoch().
  virtual void add_to(train::Checkpoints& checkpoints) = 0;
  // Returns the epoch's steps, at least one. A resumed run leaves out the first of them.
  virtual int64_t begin_epoch(int64_t epoch) = 0;
  virtual StepResult step(const Step& step) = 0;
  // Fields for the epoch's metrics. Once StopSignals::received(), they are dropped, so it may
  // hurry.
  virtual io::Json validate() = 0;
  // Writes the results so far, on rank 0. `history` lists the epochs' metrics.
  virtual void save(const std::filesystem::path& folder, const io::Json& history) = 0;
};

// Every rank makes the same calls. Only rank 0 writes, and its errors are thrown on all of them.
class Run {
 public:
  // Checks the devices and the folder, writes nothing, and seeds LibTorch.
  Run(std::string name, RunOptions options);

  const RunOptions& options() const { return options_; }
  const dp::ProcessGroup& group() const { return options_.group; }
  const device::Placement& placement() const { return placement_; }
  // For the task's wrapper: the options' number, or else the checkpoint's, or else 0.
  int64_t shards() const { return options_.shards.value_or(0); }
  // The free recorded(), if that is a number from 0 to `most`.
  std::optional<int64_t> recorded(const std::string& flag, int64_t most) const;

  // Logs the devices of this rank's replicas, and why they were chosen.
  void log_devices(const std::vector<c10::Device>& devices) const;

  // The first call creates it and starts the log there. Check the inputs before that.
  const std::filesystem::path& folder();

  // The run's checkpoints, for work that is no Task. They refuse another plan. A folder that exists
  // stays as it is until they save.
  train::Checkpoints checkpoints(io::Json plan);

  // Trains, or continues to, and returns the epochs' metrics. Throws Stopped after saving on a stop
  // signal, and std::runtime_error if an epoch had no finite step or a checkpoint is unusable.
  io::Json train(Task& task, int64_t epochs);

 private:
  std::string name_;
  RunOptions options_;
  device::Placement placement_;
  std::filesystem::path folder_;
  std::optional<OutputFolder> held_;
};

}  // namespace tutti::trainer
