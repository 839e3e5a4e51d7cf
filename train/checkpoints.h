#pragma once

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>
#include <torch/optim/schedulers/lr_scheduler.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "tutti/dp/collective/process_group.h"
#include "tutti/train/loss_scaler.h"

#ifdef TUTTI_NO_FILE_FORMATS
#error \
    "Checkpoints need nlohmann/json and zlib. Install them, or add their prefix to CMAKE_PREFIX_PATH."
#endif

namespace tutti::train {

// How far a run has come, which is where it goes on. All count from 0.
struct Position {
  int64_t epoch = 0;
  // Within the epoch.
  int64_t batch = 0;
  // Within the run. It names the checkpoint's file.
  int64_t step = 0;

  bool operator==(const Position&) const = default;
};

// Saves a run, and resumes it on any devices and number of ranks.
//
//   train::Checkpoints checkpoints("runs/first", group);
//   checkpoints.add("model", *parallel.module()).add("optimizer", optimizer);
//   train::Position at = checkpoints.resume();
//   ...
//   checkpoints.save(at);
//
// A checkpoint holds what was added, the position, and the state of LibTorch's default generators.
// Every rank makes the same calls, between steps, and must see the same folder. Rank 0 writes. If
// save() or resume() fails on one rank, all throw std::runtime_error.
class Checkpoints {
 public:
  explicit Checkpoints(std::filesystem::path folder, dp::ProcessGroup group = {});
  Checkpoints(Checkpoints&&) noexcept;
  Checkpoints& operator=(Checkpoints&&) noexcept;
  ~Checkpoints();

  // The object must outlive this one. Throws std::invalid_argument if the name is empty, has a dot
  // or is taken. Apart from a dp::ShardedOptimizer, rank 0's object stands for all.
  Checkpoints& add(const std::string& name, torch::nn::Module& module);
  Checkpoints& add(const std::string& name, const at::Tensor& tensor);
  Checkpoints& add(const std::string& name, torch::optim::Optimizer& optimizer);
  Checkpoints& add(const std::string& name, torch::optim::LRScheduler& scheduler);
  Checkpoints& add(const std::string& name, LossScaler& scaler);

  // A setting that gives the position its meaning, such as the batch size. resume() refuses a
  // checkpoint that has another value.
  Checkpoints& require_same(const std::string& name, const std::string& value);

  // Writes checkpoint-<step>.safetensors atomically, and then deletes all but the newest two.
  // Refuses a folder that has a later step, which would be another run's.
  void save(const Position& position);

  // Restores the newest checkpoint and returns its position, or zeros if there is none. If it is
  // damaged, of a newer format or does not fit what was added, nothing changes.
  Position resume();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace tutti::train
