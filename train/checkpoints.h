#pragma once

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>
#include <torch/optim/schedulers/lr_scheduler.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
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
// An optimizer's state is saved under its parameters' names, so a plain and a sharded one open each
// other's. Tensors are written and read a few MB at a time.
//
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
  Checkpoints& add(const std::string& name, std::string& text);
  Checkpoints& add(const std::string& name, torch::optim::Optimizer& optimizer);
  Checkpoints& add(const std::string& name, torch::optim::LRScheduler& scheduler);
  Checkpoints& add(const std::string& name, LossScaler& scaler);

  // A tensor that grows and shrinks, or that you replace: what the variable holds at the time is
  // saved. resume() gives it the saved sizes, in place, and its optimizer the saved state.
  Checkpoints& add_resizable(const std::string& name, at::Tensor& variable);

  // A setting that must not change, such as a corpus's name. resume() refuses a checkpoint or a
  // rank that has another value.
  Checkpoints& require_same(const std::string& name, const std::string& value);

  // The value of such a setting in the newest checkpoint, for what must be known before there is a
  // model to resume.
  std::optional<std::string> saved_setting(const std::string& name);

  // Writes checkpoint-<step>.safetensors atomically, and then deletes all but the newest two.
  // Refuses parameters, running statistics or optimizer state that are not finite, and a folder
  // that has a later step or that another job writes to.
  void save(const Position& position);

  // Restores the newest checkpoint and returns its position, or zeros if there is none. If it is
  // damaged, of a newer format or does not fit what was added, nothing changes, and save() does
  // not replace it. A folder that cannot be read is an error.
  Position resume();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace tutti::train
