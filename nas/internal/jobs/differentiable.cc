#include <ATen/Functions.h>

#include <cmath>
#include <cstdint>
#include <vector>

#include "tutti/internal/io/files.h"
#include "tutti/nas/cell_space.h"
#include "tutti/nas/internal/formats/network_files.h"
#include "tutti/nas/internal/jobs/methods.h"
#include "tutti/nas/internal/jobs/pictures.h"
#include "tutti/nas/internal/search/classification.h"
#include "tutti/nas/internal/search/derivation.h"
#include "tutti/nas/internal/search/searcher.h"

namespace tutti::nas::internal {
namespace {

// [2, edges, ops], to five places.
io::Json op_weights_of(const Architecture& architecture) {
  const at::Tensor both =
      at::stack({architecture.normal.op_weights, architecture.reduce.op_weights})
          .detach()
          .cpu()
          .to(at::kDouble);
  const at::Tensor rounded = both.round(5);
  io::Json cells = io::Json::array();
  for (const at::Tensor& cell : rounded.unbind()) {
    io::Json& edges = cells.emplace_back();
    for (const at::Tensor& edge : cell.unbind())
      edges.push_back(std::vector(edge.data_ptr<double>(), edge.data_ptr<double>() + edge.numel()));
  }
  return cells;
}

class DifferentiableTask : public SearchTask {
 public:
  explicit DifferentiableTask(Search& search)
      : SearchTask(search),
        recipe_(search.recipe()),
        options_(search.run().options()),
        searcher_(recipe_, search.run().placement(),
                  {.parallel = {.group = options_.group, .shards = search.run().shards()},
                   .precision = options_.precision}) {}

  void add_to(train::Checkpoints& checkpoints) override { searcher_.add_to(checkpoints); }

  int64_t begin_epoch(int64_t epoch) override {
    batches_ = search().training().batches(recipe_.weights.batch_size, options_.seed, epoch);
    valid_batches_ = search().held_out().batches(recipe_.weights.batch_size, ~options_.seed, epoch);
    return std::ssize(batches_);
  }

  trainer::StepResult step(const trainer::Step& step) override {
    const Augmentation& augmentation = recipe_.weights.augmentation;
    const double rate = recipe_.weights.schedule.at(step.progress);
    const Batch batch = search().training().take(batches_[step.index], augmentation, options_.seed,
                                                 2 * step.number);
    const auto draw = [&] {
      if (recipe_.method != Method::kGumbel) return Noise();
      return Noise::draw(recipe_.space, recipe_.rollout,
                         recipe_.temperature * std::pow(0.1, step.progress));
    };
    if (step.epoch > recipe_.warmup_epochs) {
      const Batch valid =
          search().held_out().take(valid_batches_[step.index % valid_batches_.size()], augmentation,
                                   options_.seed, 2 * step.number + 1);
      searcher_.train_logits(recipe_.method == Method::kDarts2
                                 ? searcher_.second_order_gradient(batch, valid, draw(), rate)
                                 : searcher_.first_order_gradient(valid, draw()));
    }
    return searcher_.train_weights(batch, draw(), rate);
  }

  io::Json validate() override {
    const auto held = searcher_.hold_for_inference();
    const auto classify = [&](const at::Tensor& images) { return searcher_.classify(images); };
    return {
        {"valid_accuracy", accuracy(search().held_out(), kMostJudges, options_.group, classify)},
        {"genotype", to_darts_text(derive(recipe_.space, architecture()))},
        {"op_weights", op_weights_of(architecture())}};
  }

  Candidate pick() {
    const auto& cells = dynamic_cast<const CellSpace&>(search().space());
    Candidate only = search().candidate(derive_fitting(cells, architecture(), search().meter()));
    only.score = 1;
    return only;
  }

 private:
  Architecture architecture() { return searcher_.model()->controller->forward(); }

  const std::vector<c10::Device>& devices() const override { return searcher_.devices(); }

  void save_supernet(const std::filesystem::path& folder, const io::Json& history) override {
    const io::Json config = {{"shape", shape_to_json(recipe_.weights.shape)},
                             {"images", search().training().describe()},
                             {"nodes", recipe_.space.nodes},
                             {"ops", recipe_.plan()["--ops"]},
                             {"partial_channels", recipe_.partial_channels},
                             {"edge_norms", recipe_.edge_norms}};
    io::save_model(folder, kSearchFormat, config, io::state_of(*searcher_.model()));
    if (!history.empty())
      io::write_file(folder / "op_weights.svg", {draw_op_weights(recipe_.space, history)});
  }

  std::vector<Candidate> ranked_so_far() override {
    // Timing involves every rank.
    if (recipe_.budget.max_latency_ms) return {};
    return {pick()};
  }

  const SearchRecipe& recipe_;
  const trainer::RunOptions& options_;
  Searcher searcher_;
  std::vector<std::vector<int64_t>> batches_;
  std::vector<std::vector<int64_t>> valid_batches_;
};

}  // namespace

std::vector<Candidate> search_by_gradients(Search& search) {
  DifferentiableTask task(search);
  task.run();
  return search.publish({task.pick()});
}

}  // namespace tutti::nas::internal
