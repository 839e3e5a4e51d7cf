#pragma once

#include <cstdint>
#include <string_view>

#include "tutti/internal/io/json.h"
#include "tutti/internal/trainer/optimizer.h"
#include "tutti/internal/trainer/schedule.h"
#include "tutti/nas/budget.h"
#include "tutti/nas/internal/data/feed.h"
#include "tutti/nas/search_space.h"
#include "tutti/nas/shape.h"

// The presets of //nas:search and //nas:train. A flag overrides one field of the chosen preset.
namespace tutti::nas::internal {

inline constexpr int64_t kAllImages = 1'000'000'000;

enum class SpaceName { kDarts, kMacro };

// How weights are trained, in a search or afterwards.
struct WeightRecipe {
  // The data decides its classes and input channels.
  Shape shape = {};
  int64_t epochs = 1;
  int64_t batch_size = 64;
  // The most images of the training set to use.
  int64_t train_size = kAllImages;
  trainer::WarmupCosine schedule = {};
  trainer::OptimizerOptions optimizer = {};
  Augmentation augmentation = {};

  // Under the names of the flags.
  io::Json plan() const;
};

struct TrainRecipe {
  WeightRecipe weights = {};
  // It rises in a line from 0 to this.
  double drop_path = 0;
  // 0 leaves the head out.
  double auxiliary_weight = 0;
  double label_smoothing = 0;
  // For a macro network: in an epoch, which may go through a small set several times.
  int64_t fewest_steps = 1;
};

enum class Method { kDarts, kDarts2, kPcDarts, kGumbel, kRandom, kEvolution, kHalving, kScreen };

// What a plan calls those two methods, since a finished run may choose again by the other.
inline constexpr const char* kEitherSinglePath = "random or evolution";

struct SearchRecipe {
  Method method = Method::kDarts;
  WeightRecipe weights = {};
  SearchSpace space = {};
  int64_t partial_channels = 1;
  bool edge_norms = false;
  double arch_learning_rate = 3e-4;
  // The first epochs train only the weights.
  int64_t warmup_epochs = 0;
  // Otherwise they leave an epoch for the architecture, and a resumed search keeps its number.
  bool is_warmup_given = false;
  // Times the share of the costliest architecture's FLOPs.
  double flops_penalty = 0;
  // For Gumbel-softmax. The temperature falls from this to a tenth of it.
  int64_t rollout = 4;
  double temperature = 2;
  // How many architectures are scored, and for evolution how many in one generation.
  int64_t candidates = 100;
  int64_t population = 20;
  // How many of the screened candidates are timed whole, and for halving trained.
  int64_t finalists = 4;
  Budget budget = {};

  bool screens() const { return method == Method::kScreen || method == Method::kHalving; }
  bool is_differentiable() const { return !screens() && !is_single_path(); }
  bool is_single_path() const { return method == Method::kRandom || method == Method::kEvolution; }
  io::Json plan() const;
};

std::string_view name_of(Method method);

// These throw std::invalid_argument for an unknown name.
Method parse_method(std::string_view name);
SearchRecipe search_preset(std::string_view name, Method method);
TrainRecipe train_preset(std::string_view name, SpaceName space = SpaceName::kDarts);

}  // namespace tutti::nas::internal
