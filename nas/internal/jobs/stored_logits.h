#pragma once

#include <torch/nn/module.h>

#include <memory>

#include "tutti/internal/trainer/optimizer.h"
#include "tutti/nas/internal/jobs/search_task.h"

namespace tutti::nas::internal {

// The single-path checkpoints of releases up to f63e42c name no space, and hold untrained logits
// and their optimizer beside the supernet. A run that resumes one keeps that layout.
class StoredLogits {
 public:
  static bool are_in_checkpoint_of(const Search& search);

  StoredLogits(const Search& search, const SharedWeights& supernet);

  const io::Json& plan() const { return plan_; }
  // All but the supernet's optimizer.
  void add_to(train::Checkpoints& checkpoints);

 private:
  io::Json plan_;
  std::shared_ptr<torch::nn::Module> logits_;
  trainer::Optimizer optimizer_;
  torch::nn::Module model_;
};

}  // namespace tutti::nas::internal
