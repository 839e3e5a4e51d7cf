#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "tutti/dp/data_parallel.h"
#include "tutti/tests/corpus/net.h"

// One training run of a program. Programs share the few signatures here, because each further one
// instantiates the wrapper's templates again.
namespace tutti::corpus {

using LossFn = std::function<dp::Loss(Net&, const Batch&)>;
using TensorFn = std::function<Tensor(Net&, const Batch&)>;
// Takes [kTime, rows, kFeatures].
using SequenceFn = std::function<dp::Loss(Net&, const Tensor&)>;

// What a program chooses.
struct Settings {
  Parts parts{};
  dp::BatchNorm statistics = dp::BatchNorm::kWholeBatch;
  int64_t micro_batch_rows = 0;
  // Every shard's rows are a multiple of this.
  int64_t multiple = 1;
  // It trains through forward() or apply(), so every rank passes the whole batch.
  bool same_batch = false;
  bool has_critic = false;
  // False if its threads draw from one source, in any order.
  bool repeatable = true;
  // A mistake that does no harm where a process has one replica.
  bool needs_replicas = false;
  // A mistake that is made only after this many steps.
  int sound_steps = 0;
};

enum class Precision { kFloat32, kAutocast, kBFloat16 };

// What the runner chooses.
struct Conditions {
  device::Placement placement;
  Precision precision;
  int seed;
  dp::ProcessGroup group;
};

class Job {
 public:
  using Step = std::function<void(Job&)>;
  using State = std::map<std::string, Tensor>;

  Job(const Settings& settings, const Conditions& conditions, bool self_check);

  // Clears the gradients, runs `step` in the job's precision, and updates the weights.
  void take(const Step& step);
  int steps_taken() const { return steps_taken_; }

  // This rank's part of a new batch.
  Batch batch();
  // Its frames, as [kTime, rows, kFeatures].
  Tensor time_major() { return batch().frames.transpose(0, 1).contiguous(); }

  // Calls on new batches. Those that get outputs train on them.
  void backward(const LossFn& fn);
  void window(const LossFn& fn);
  void evaluate(const LossFn& fn);
  void predict(const TensorFn& fn);
  void apply(const TensorFn& fn);
  void forward(const Tensor& x);

  // Differentiates a loss that couples the rows, as one outside the function may.
  void train_on(const Tensor& outputs);
  void keep(const Tensor& result) { results_.push_back(result.detach().cpu()); }

  // Weights, buffers and kept results.
  State numbers();
  // The counts of calls, and the next draws of the generators. It advances those.
  State counts_and_draws();

 private:
  Settings settings_;
  Conditions conditions_;
  at::Generator data_;
  std::optional<torch::optim::SGD> optimizer_;
  std::vector<Tensor> results_;
  int steps_taken_ = 0;

 public:
  dp::DataParallel<Net> parallel;
  std::optional<dp::DataParallel<Net>> critic;

  // For functions to capture.
  std::atomic<int64_t> calls = 0;
  at::Generator generator;
  std::mutex engine_mutex;
  std::mt19937 engine;
};

}  // namespace tutti::corpus
