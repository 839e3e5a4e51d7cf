#include "tutti/nas/internal/jobs/path_task.h"

#include <ATen/Functions.h>

#include <algorithm>
#include <cstddef>
#include <string>
#include <tuple>

#include "tutti/internal/app/progress.h"
#include "tutti/internal/app/signals.h"
#include "tutti/nas/internal/formats/macro_files.h"
#include "tutti/nas/internal/formats/network_files.h"
#include "tutti/nas/internal/search/classification.h"

namespace tutti::nas::internal {
namespace {

// Of even sizes, since BatchNorm would judge a last batch of a few images badly.
std::vector<std::vector<int64_t>> even_batches(int64_t images, int64_t batch_size) {
  std::vector<std::vector<int64_t>> batches(std::max<int64_t>(images / batch_size, 1));
  for (int64_t i = 0; i < images; ++i) batches[i % batches.size()].push_back(i);
  return batches;
}

}  // namespace

PathTask::PathTask(Search& search)
    : SearchTask(search),
      parallel_([&search] { return search.space().supernet(); }, search.run().placement(),
                {.group = search.run().group(), .shards = search.run().shards()}),
      optimizer_(parallel_, search.recipe().weights.optimizer) {}

void PathTask::add_to(train::Checkpoints& checkpoints) {
  optimizer_.add_to(checkpoints.add("model", supernet()));
}

PathTask::Batches PathTask::training_batches(int64_t epoch, int64_t fewest) const {
  return epoch_batches(search().training(), search().recipe().weights.batch_size,
                       search().run().options().seed, epoch, fewest);
}

trainer::StepResult PathTask::train(const Choices& choices, const std::vector<int64_t>& items,
                                    int64_t step, double learning_rate) {
  if (!held_) held_ = parallel_.hold_weights();
  const Batch batch = search().training().take(items, search().recipe().weights.augmentation,
                                               search().run().options().seed, step);
  const at::Tensor loss = parallel_.backward(
      [&](SharedNet& net, const at::Tensor& images, const at::Tensor& labels) {
        return dp::Loss{.sum = cross_entropy_sum(logits(net, images, choices), labels),
                        .count = labels.size(0)};
      },
      batch.images, batch.labels);
  return {loss, optimizer_.step(learning_rate, loss)};
}

std::vector<PathTask::Verdict> PathTask::judge(const std::vector<Choices>& candidates) {
  const std::vector<at::Tensor> buffers = supernet().buffers();
  std::vector<at::Tensor> before;
  for (const at::Tensor& buffer : buffers) before.push_back(buffer.clone());
  app::Progress progress("Judging", std::ssize(candidates),
                         {.visible = search().run().group().rank() == 0});
  std::vector<Verdict> verdicts;
  set_dropout(supernet(), false);
  for (; verdicts.size() < candidates.size() && !is_stopping(); progress.advance())
    verdicts.push_back(judge_one(candidates[verdicts.size()]));
  set_dropout(supernet(), true);
  // So that judging twice, around a stop, leaves the same weights.
  for (size_t i = 0; i < buffers.size(); ++i) buffers[i].copy_(before[i]);
  if (verdicts.size() < candidates.size()) verdicts.clear();
  return verdicts;
}

// The running statistics belong to no single architecture, so the supernet stays in training mode,
// and BatchNorm measures this one's own on each batch.
PathTask::Verdict PathTask::judge_one(const Choices& choices) {
  const auto judge_shard = [&](SharedNet& net, const at::Tensor& images, const at::Tensor& labels) {
    const at::Tensor answers = logits(net, images, choices);
    return std::tuple(dp::sum(cross_entropy_sum(answers, labels)),
                      dp::sum(answers.argmax(1).eq(labels).sum(at::kDouble)));
  };
  const Feed& held_out = search().held_out();
  const int64_t count = std::min(held_out.set().size(), kMostJudges);
  double loss = 0, right = 0;
  for (const auto& items : even_batches(count, search().recipe().weights.batch_size)) {
    const Batch batch = held_out.take(items);
    const auto sums = parallel_.evaluate(judge_shard, batch.images, batch.labels);
    loss += std::get<0>(sums).item<double>();
    right += std::get<1>(sums).item<double>();
  }
  return {loss / count, 100 * right / count};
}

void PathTask::save_supernet(const std::filesystem::path& folder, const io::Json& /*history*/) {
  const io::Json config = {{"space", search().named().name},
                           {"flags", search().named().plan},
                           {"task", task_to_json(task_of(search().training().set()))},
                           {"images", search().training().describe()}};
  io::save_model(folder, kSharedWeightsFormat, config, io::state_of(supernet()));
}

at::Tensor PathTask::logits(SharedNet& net, const at::Tensor& images,
                            const Choices& choices) const {
  const trainer::Autocast autocast(search().run().options().precision, images.device().type());
  return net->forward(images, choices);
}

bool PathTask::is_stopping() const {
  const std::vector<std::string> wishes =
      search().run().group().all_gather(app::StopSignals::received() != 0 ? "stop" : "");
  return std::ranges::count(wishes, "stop") > 0;
}

}  // namespace tutti::nas::internal
