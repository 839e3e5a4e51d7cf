#include <absl/strings/str_format.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "tutti/internal/app/logging.h"
#include "tutti/internal/trainer/random.h"
#include "tutti/nas/internal/jobs/methods.h"
#include "tutti/nas/internal/jobs/path_task.h"
#include "tutti/nas/internal/jobs/stored_logits.h"
#include "tutti/nas/internal/search/screening.h"
#include "tutti/nas/internal/search/selection.h"

namespace tutti::nas::internal {
namespace {

class SinglePathTask : public PathTask {
 public:
  explicit SinglePathTask(Search& search) : PathTask(search) {
    if (StoredLogits::are_in_checkpoint_of(search)) stored_.emplace(search, supernet());
  }

  io::Json plan() const override { return stored_ ? stored_->plan() : PathTask::plan(); }

  void add_to(train::Checkpoints& checkpoints) override {
    if (!stored_) return PathTask::add_to(checkpoints);
    stored_->add_to(checkpoints);
    optimizer().add_to(checkpoints);
  }

  int64_t begin_epoch(int64_t epoch) override {
    batches_ = training_batches(epoch);
    return std::ssize(batches_);
  }

  trainer::StepResult step(const trainer::Step& step) override {
    return train(path(step.number), batches_[step.index], step.number,
                 search().recipe().weights.schedule.at(step.progress));
  }

  io::Json validate() override {
    const std::vector<Verdict> two = judge({path(0), path(1)});
    if (two.empty()) return {};
    return {{"valid_accuracy", (two[0].accuracy + two[1].accuracy) / 2}};
  }

  // After the training.
  std::vector<Candidate> choose() {
    const SearchRecipe& recipe = search().recipe();
    const Span span = recipe.flops_penalty > 0 ? multiply_add_span(search().space()) : Span();
    std::vector<Candidate> judged;
    std::vector<double> fitness;
    select_architectures(search().meter(), recipe, seed(), [&](const std::vector<Choices>& fresh) {
      const std::vector<Verdict> verdicts = judge(fresh);
      std::vector<double> values;
      for (size_t i = 0; i < fresh.size(); ++i) {
        Candidate& each = judged.emplace_back(search().candidate(fresh[i]));
        each.epochs = recipe.weights.epochs;
        each.loss = verdicts.at(i).loss;
        each.accuracy = verdicts[i].accuracy;
        values.push_back(each.accuracy -
                         100 * recipe.flops_penalty * span.share(each.multiply_adds));
      }
      fitness.insert(fitness.end(), values.begin(), values.end());
      LOG(INFO) << absl::StrFormat("Scored %d of %d candidates; the best has %.2f", judged.size(),
                                   recipe.candidates, std::ranges::max(fitness));
      return values;
    });
    for (size_t i = 0; const double rank : ranks_of(fitness)) judged[i++].score = rank;
    std::ranges::stable_sort(judged, std::greater(), &Candidate::score);
    return judged;
  }

 private:
  uint64_t seed() const { return search().run().options().seed; }

  // One for all replicas and ranks.
  Choices path(int64_t step) const {
    std::mt19937_64 random = trainer::random_stream(seed(), trainer::Purpose::kSearch, step);
    Choices choices;
    for (const int64_t options : search().space().options())
      choices.push_back(static_cast<int64_t>(random() % options));
    return choices;
  }

  std::optional<StoredLogits> stored_;
  Batches batches_;
};

}  // namespace

std::vector<Candidate> search_by_single_paths(Search& search) {
  SinglePathTask task(search);
  task.run();
  return search.publish(task.choose());
}

}  // namespace tutti::nas::internal
