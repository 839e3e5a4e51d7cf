#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "tutti/dp/data_parallel.h"
#include "tutti/internal/trainer/optimizer.h"
#include "tutti/nas/internal/jobs/search_task.h"

namespace tutti::nas::internal {

// Trains the supernet of any space, one architecture in a step, and judges architectures by it.
class PathTask : public SearchTask {
 public:
  explicit PathTask(Search& search);

  void add_to(train::Checkpoints& checkpoints) override;

 protected:
  using SharedNet = std::shared_ptr<SharedWeights>;
  using Batches = std::vector<std::vector<int64_t>>;

  struct Verdict {
    double loss = 0;
    double accuracy = 0;  // In percent.
  };

  Batches training_batches(int64_t epoch, int64_t fewest = 1) const;
  trainer::StepResult train(const Choices& choices, const std::vector<int64_t>& items, int64_t step,
                            double learning_rate);
  // On the held-out images. After a stop signal it gives nothing. The supernet stays as it was.
  std::vector<Verdict> judge(const std::vector<Choices>& candidates);

  SharedWeights& supernet() { return *parallel_.module(); }
  trainer::Optimizer& optimizer() { return optimizer_; }

 private:
  const std::vector<c10::Device>& devices() const override { return parallel_.devices(); }
  void save_supernet(const std::filesystem::path& folder, const io::Json& history) override;

  at::Tensor logits(SharedNet& net, const at::Tensor& images, const Choices& choices) const;
  Verdict judge_one(const Choices& choices);
  bool is_stopping() const;

  dp::DataParallel<SharedNet> parallel_;
  trainer::Optimizer optimizer_;
  // From the first step on, only the optimizer changes the weights.
  std::optional<dp::WeightHold> held_;
};

}  // namespace tutti::nas::internal
