#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tutti/internal/io/json.h"
#include "tutti/internal/trainer/run.h"
#include "tutti/nas/candidate.h"
#include "tutti/nas/internal/data/feed.h"
#include "tutti/nas/internal/search/cost_meter.h"
#include "tutti/nas/internal/search/recipes.h"
#include "tutti/nas/space.h"

// What all methods of search share. Every rank makes the same calls, unless a comment says so.
namespace tutti::nas::internal {

struct NamedSpace {
  const Space* space;
  std::string name;
  // What else shapes it, under the names of the flags. A resumed search must have the same.
  io::Json plan = io::Json::object();
  // Writes the space's own files for the best candidate so far.
  std::function<void(const std::filesystem::path&, const Choices&)> save_pick = nullptr;
};

// One search: its space, images, budget and folder.
class Search {
 public:
  // For training, `set` is shuffled. Throws std::invalid_argument if it is too small, or nothing
  // fits the budget.
  Search(const NamedSpace& named, const ImageSet& set, const SearchRecipe& recipe,
         trainer::Run& run);

  const NamedSpace& named() const { return named_; }
  const Space& space() const { return *named_.space; }
  const SearchRecipe& recipe() const { return recipe_; }
  trainer::Run& run() const { return run_; }
  const Feed& training() const { return training_; }
  const Feed& held_out() const { return held_out_; }
  bool is_resumed() const { return is_resumed_; }

  // Made on first use, so a checkpoint that has its candidates spares timing them again.
  CostMeter& meter();
  // With its genotype, and its cost when timed whole.
  Candidate candidate(const Choices& choices);

  // What a resumed search must repeat.
  io::Json plan() const;
  // On rank 0 alone. The pick comes first.
  void save(const std::filesystem::path& folder, const std::vector<Candidate>& ranked) const;
  // The same from every rank. Returns `ranked`.
  std::vector<Candidate> publish(std::vector<Candidate> ranked);

 private:
  const NamedSpace& named_;
  const SearchRecipe& recipe_;
  trainer::Run& run_;
  bool is_resumed_;
  Scaling scaling_;
  Feed training_;
  Feed held_out_;
  std::optional<CostMeter> meter_;
};

// The training of a method that has any.
class SearchTask : public trainer::Task {
 public:
  // Seeds LibTorch, for the first weights.
  explicit SearchTask(Search& search);

  io::Json plan() const override { return search_.plan(); }
  void save(const std::filesystem::path& folder, const io::Json& history) final;

  // Trains to the last epoch, or continues to.
  void run();

 protected:
  Search& search() const { return search_; }

 private:
  virtual const std::vector<c10::Device>& devices() const = 0;
  // These two run on rank 0 alone. The second is empty if the method cannot tell yet.
  virtual void save_supernet(const std::filesystem::path& folder, const io::Json& history) = 0;
  virtual std::vector<Candidate> ranked_so_far() { return {}; }

  Search& search_;
};

}  // namespace tutti::nas::internal
