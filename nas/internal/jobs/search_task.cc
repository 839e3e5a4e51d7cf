#include "tutti/nas/internal/jobs/search_task.h"

#include <c10/core/GradMode.h>
#include <torch/utils.h>

#include <algorithm>
#include <cstdint>
#include <stdexcept>

#include "tutti/internal/app/logging.h"
#include "tutti/internal/io/files.h"
#include "tutti/internal/job/ranks.h"
#include "tutti/nas/internal/jobs/candidate_files.h"
#include "tutti/nas/internal/jobs/pictures.h"
#include "tutti/nas/internal/search/classification.h"

namespace tutti::nas::internal {
namespace {

// The images that train the weights, or the others.
ImageSet share_of_images(const ImageSet& set, const SearchRecipe& recipe, bool held_out) {
  if (recipe.method != Method::kHalving) {
    const int64_t half = (set.size() + 1) / 2;
    return held_out ? set.slice(half, set.size()) : set.slice(0, half);
  }
  if (set.size() < 4) {
    throw std::invalid_argument(
        c10::str("this search needs at least 4 training images, but has ", set.size()));
  }
  const int64_t judges = std::clamp<int64_t>(set.size() / 5, 2, kMostJudges);
  return held_out ? set.slice(0, judges) : set.slice(judges, set.size());
}

// Of a user's space, before it fails in a replica with LibTorch's words.
void check_answers(const Space& space, const Choices& choices, const Feed& feed) {
  const c10::AutoGradMode no_grad(false);
  const at::Tensor images = feed.first(2).images;
  const at::Tensor logits = space.supernet()->forward(images, choices);
  const int64_t classes = std::ssize(feed.set().classes);
  if (logits.dim() == 2 && logits.size(0) == images.size(0) && logits.size(1) >= classes) return;
  throw std::invalid_argument(c10::str("the supernet must return [", images.size(0), ", ", classes,
                                       "] for images ", images.sizes(), ", not ", logits.sizes()));
}

}  // namespace

Search::Search(const NamedSpace& named, const ImageSet& set, const SearchRecipe& recipe,
               trainer::Run& run)
    : named_(named),
      recipe_(recipe),
      run_(run),
      is_resumed_(trainer::will_resume(run.options())),
      scaling_(Scaling::of(set)),
      training_(share_of_images(set, recipe, false), scaling_, run.group(), run.shards()),
      held_out_(share_of_images(set, recipe, true), scaling_, run.group(), run.shards()) {
  if (is_resumed_ && recipe.screens()) return;
  const Choices& cheapest = meter().cheapest();
  if (recipe.method != Method::kScreen) check_answers(space(), cheapest, training_);
}

CostMeter& Search::meter() {
  if (meter_) return *meter_;
  const ImageTask task = task_of(training_.set());
  return meter_.emplace(space(), recipe_.budget,
                        std::vector{task.channels, task.height, task.width},
                        stopwatch_on(run_.placement().devices[0], run_.group()));
}

Candidate Search::candidate(const Choices& choices) {
  const Cost cost = meter().measure(choices);
  return {choices, space().genotype(choices), static_cast<int64_t>(cost.flops), cost.latency_ms};
}

io::Json Search::plan() const {
  io::Json plan = recipe_.plan();
  plan["--data"] = training_.checksum() + " and " + held_out_.checksum();
  // The recipe has the cells of a differentiable search.
  if (recipe_.is_differentiable()) return plan;
  // A finished single-path run may choose again, for another network.
  if (recipe_.screens()) plan.update(named_.plan);
  plan.update({{"--space", named_.name}, {"options for each decision", space().options()}});
  return plan;
}

void Search::save(const std::filesystem::path& folder, const std::vector<Candidate>& ranked) const {
  save_candidates(folder, named_.name, recipe_.budget, ranked);
  if (named_.save_pick) named_.save_pick(folder, ranked[0].choices);
  if (meter_) save_latencies(folder, *meter_, run_.placement().devices[0]);
}

std::vector<Candidate> Search::publish(std::vector<Candidate> ranked) {
  const std::filesystem::path& folder = run_.folder();
  job::on_first_rank(run_.group(), [&] { save(folder, ranked); });
  return ranked;
}

SearchTask::SearchTask(Search& search) : search_(search) {
  torch::manual_seed(search.run().options().seed);
}

void SearchTask::save(const std::filesystem::path& folder, const io::Json& history) {
  save_supernet(folder, history);
  if (const auto ranked = ranked_so_far(); !ranked.empty()) search_.save(folder, ranked);
  if (!history.empty())
    io::write_file(folder / "curves.svg", {draw_curves(history, "Held-out accuracy (%)")});
}

void SearchTask::run() {
  LOG(INFO) << "Training a supernet on " << search_.training().set().size() << " images, with "
            << search_.held_out().set().size() << " held out";
  search_.run().log_devices(devices());
  search_.run().train(*this, search_.recipe().weights.epochs);
}

}  // namespace tutti::nas::internal
