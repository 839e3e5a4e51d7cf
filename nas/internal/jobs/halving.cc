#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "tutti/internal/app/logging.h"
#include "tutti/nas/internal/jobs/methods.h"
#include "tutti/nas/internal/jobs/path_task.h"
#include "tutti/nas/internal/search/fitting.h"
#include "tutti/nas/internal/search/screening.h"
#include "tutti/nas/internal/search/standings.h"

namespace tutti::nas::internal {
namespace {

// With few images, an epoch goes through them again until each finalist has had this many steps.
constexpr int64_t kFewestTurns = 4;

// Empty in a resumed search, whose checkpoint fills them.
Standings screened(Search& search) {
  const SearchRecipe& recipe = search.recipe();
  Standings standings(search.space(), recipe.candidates, recipe.finalists);
  if (search.is_resumed()) return standings;
  const std::vector<Choices> drawn =
      draw_fitting(search.meter(), recipe.candidates, search.run().options().seed);
  LOG(INFO) << "Screening " << drawn.size() << " architectures"
            << (recipe.budget.is_capped() ? " that fit the budget" : "");
  const std::vector<double> scores = ranks_of(screen(search.space(), drawn));
  std::vector<Candidate> candidates;
  for (size_t i = 0; i < drawn.size(); ++i)
    candidates.push_back({.choices = drawn[i], .genotype = {}, .score = scores[i]});
  standings.enter(candidates, search.meter());
  search.publish(standings.ranked());
  return standings;
}

class HalvingTask : public PathTask {
 public:
  HalvingTask(Search& search, Standings& standings) : PathTask(search), standings_(standings) {}

  void add_to(train::Checkpoints& checkpoints) override {
    PathTask::add_to(checkpoints.add("standings", standings_.state()));
  }

  int64_t begin_epoch(int64_t epoch) override {
    epoch_ = epoch;
    entrants_ = standings_.entrants(epoch);
    batches_ = training_batches(epoch, kFewestTurns * std::ssize(entrants_));
    return std::ssize(batches_);
  }

  trainer::StepResult step(const trainer::Step& step) override {
    // The rate falls to zero in every epoch. Otherwise the weights would favour whichever finalist
    // they trained last.
    const double progress = (step.index + 0.5) / std::ssize(batches_);
    return train(standings_.at(entrants_[step.index % entrants_.size()]).choices,
                 batches_[step.index], step.number,
                 search().recipe().weights.schedule.at(progress));
  }

  io::Json validate() override {
    std::vector<Choices> finalists;
    for (const int64_t number : entrants_) finalists.push_back(standings_.at(number).choices);
    const std::vector<Verdict> verdicts = judge(finalists);
    if (verdicts.empty()) return {};
    for (size_t i = 0; i < verdicts.size(); ++i)
      standings_.record(entrants_[i], epoch_, verdicts[i].loss, verdicts[i].accuracy);
    const Candidate best = standings_.ranked()[0];
    LOG(INFO) << "The best of " << entrants_.size() << " finalists is " << best.genotype;
    return {{"valid_accuracy", best.accuracy}, {"genotype", best.genotype}};
  }

 private:
  std::vector<Candidate> ranked_so_far() override { return standings_.ranked(); }

  Standings& standings_;
  int64_t epoch_ = 0;
  std::vector<int64_t> entrants_;
  Batches batches_;
};

}  // namespace

std::vector<Candidate> search_by_screening(Search& search) {
  const Standings standings = screened(search);
  train::Checkpoints checkpoints = search.run().checkpoints(search.plan());
  checkpoints.add("standings", standings.state()).resume();
  if (search.is_resumed()) return search.publish(standings.ranked());
  checkpoints.save({});
  return standings.ranked();
}

std::vector<Candidate> search_by_halving(Search& search) {
  Standings standings = screened(search);
  HalvingTask(search, standings).run();
  return standings.ranked();
}

}  // namespace tutti::nas::internal
