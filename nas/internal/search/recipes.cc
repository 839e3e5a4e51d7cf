#include "tutti/nas/internal/search/recipes.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>
#include <stdexcept>

namespace tutti::nas::internal {
namespace {

constexpr std::array<std::string_view, 8> kMethods = {"darts",  "darts2",    "pcdarts", "gumbel",
                                                      "random", "evolution", "halving", "screen"};

constexpr trainer::OptimizerOptions kPaperSgd{
    .rule = trainer::Rule::kSgd, .weight_decay = 3e-4, .max_gradient_norm = 5};

constexpr trainer::OptimizerOptions kQuickAdamW{
    .weight_decay = 0.05, .beta2 = 0.99, .max_gradient_norm = 5};

[[noreturn]] void refuse_preset(std::string_view name) {
  throw std::invalid_argument(
      absl::StrCat("--preset is '", name,
                   "'; it must be demo, small or cifar10, or adamw to train a macro network"));
}

TrainRecipe macro_training(std::string_view name) {
  if (name == "small") {
    return {.weights = {.epochs = 10,
                        .batch_size = 128,
                        .schedule = {.peak = 0.01, .warmup = 0.1},
                        .optimizer = {.rule = trainer::Rule::kMuon,
                                      .weight_decay = 0.1,
                                      .beta2 = 0.99,
                                      .max_gradient_norm = 5},
                        .augmentation = {.shift = 2, .flip = true}},
            .label_smoothing = 0.1,
            .fewest_steps = 40};
  }
  if (name == "cifar10") {
    return {.weights = {.epochs = 50,
                        .batch_size = 256,
                        .schedule = {.peak = 0.1},
                        .optimizer = kPaperSgd,
                        .augmentation = {.shift = 4, .flip = true}}};
  }
  if (name != "adamw" && name != "demo") refuse_preset(name);
  return {.weights = {.epochs = name == "demo" ? 2 : 4,
                      .batch_size = name == "demo" ? 32 : 64,
                      .schedule = {.peak = 5e-3, .warmup = 0.1},
                      .optimizer = kQuickAdamW,
                      .augmentation = {.shift = 2, .flip = true}}};
}

SearchRecipe halving_preset(std::string_view name) {
  // It shares the supernet's shape with the other methods.
  const Shape shape = search_preset(name, Method::kDarts).weights.shape;
  const bool demo = name == "demo";
  return {.method = Method::kHalving,
          .weights = {.shape = shape,
                      .epochs = name == "cifar10" ? 4 : 2,
                      .batch_size = demo ? 32 : 64,
                      .train_size = name == "small" ? 11000 : kAllImages,
                      .schedule = {.peak = 5e-3, .warmup = 0.05},
                      .optimizer = kQuickAdamW,
                      .augmentation = {.flip = true}},
          .candidates = demo ? 200 : 3000,
          .finalists = name == "cifar10" ? 16 : 4};
}

}  // namespace

io::Json WeightRecipe::plan() const {
  return {{"--channels", shape.channels},
          {"--cells", shape.cells},
          {"--stem_stride", shape.stem_stride},
          {"--batch_size", batch_size},
          {"--learning_rate", schedule.peak},
          {"--weight_decay", optimizer.weight_decay},
          {"--shift", augmentation.shift},
          {"--flip", augmentation.flip},
          {"--cutout", augmentation.cutout},
          {"--preset", absl::StrCat(optimizer.rule == trainer::Rule::kSgd    ? "SGD"
                                    : optimizer.rule == trainer::Rule::kMuon ? "Muon"
                                                                             : "AdamW",
                                    " with a warm-up of ", schedule.warmup)}};
}

io::Json SearchRecipe::plan() const {
  io::Json plan = weights.plan();
  plan.update({{"--method", name_of(method)},
               {"--nodes", space.nodes},
               {"--ops", absl::StrJoin(space.ops, ",",
                                       [](std::string* out, Op op) { out->append(op_name(op)); })},
               {"--partial_channels", partial_channels}});
  if (screens()) {
    plan.update({{"--candidates", candidates},
                 {"--finalists", finalists},
                 {"--max_flops", budget.max_flops.value_or(0)},
                 {"--max_latency_ms", budget.max_latency_ms.value_or(0)}});
    return plan;
  }
  // A finished single-path run may choose again, with other candidates, penalty or budget.
  if (is_single_path()) {
    plan["--method"] = kEitherSinglePath;
    return plan;
  }
  plan.update({{"--edge_norms", edge_norms},
               {"--arch_learning_rate", arch_learning_rate},
               {"--warmup_epochs", warmup_epochs},
               {"--flops_penalty", flops_penalty},
               {"--rollout", rollout},
               {"--temperature", temperature}});
  // Only if given, since checkpoints from before there were caps have neither.
  if (budget.max_flops) plan["--max_flops"] = *budget.max_flops;
  if (budget.max_latency_ms) plan["--max_latency_ms"] = *budget.max_latency_ms;
  return plan;
}

std::string_view name_of(Method method) { return kMethods[static_cast<size_t>(method)]; }

Method parse_method(std::string_view name) {
  const auto* found = std::ranges::find(kMethods, name);
  if (found != kMethods.end()) return static_cast<Method>(found - kMethods.begin());
  throw std::invalid_argument(
      absl::StrCat("--method is '", name, "'; it must be one of ", absl::StrJoin(kMethods, ", ")));
}

SearchRecipe search_preset(std::string_view name, Method method) {
  if (method == Method::kHalving) return halving_preset(name);
  if (method == Method::kScreen) {
    SearchRecipe r = halving_preset(name);
    r.method = method;
    r.weights.train_size = kAllImages;
    r.candidates = 20000;
    // The pick and the runners-up.
    r.finalists = 5;
    return r;
  }
  const bool partial = method == Method::kPcDarts;
  SearchRecipe r{.method = method, .partial_channels = partial ? 4 : 1, .edge_norms = partial};
  if (name == "cifar10") {
    r.weights = {.epochs = 50,
                 .batch_size = partial ? 256 : 64,
                 .schedule = {.peak = partial ? 0.1 : 0.025, .floor = partial ? 0 : 0.001},
                 .optimizer = kPaperSgd,
                 .augmentation = {.shift = 4, .flip = true}};
    r.arch_learning_rate = partial ? 6e-4 : 3e-4;
    r.warmup_epochs = partial ? 15 : 0;
    r.candidates = 1000;
    r.population = 50;
    return r;
  }
  if (name != "small" && name != "demo") refuse_preset(name);
  const bool demo = name == "demo";
  r.weights = {.shape = {.cells = demo ? 3 : 5, .stem_stride = 2},
               // A single path trains a twelfth of the operations in a step.
               .epochs = (demo ? 4 : 5) * (r.is_single_path() ? 5 : 1),
               .batch_size = demo ? 32 : 64,
               .train_size = 8000,
               .schedule = {.peak = 0.05, .warmup = 0.05},
               .optimizer = kPaperSgd,
               .augmentation = {.shift = 2, .flip = true}};
  // The logits have a seventieth of the paper's steps.
  r.arch_learning_rate = 3e-3;
  r.warmup_epochs = 1;
  return r;
}

TrainRecipe train_preset(std::string_view name, SpaceName space) {
  if (space == SpaceName::kMacro) return macro_training(name);
  if (name == "cifar10") {
    return {.weights = {.shape = {.channels = 36, .cells = 20},
                        .epochs = 600,
                        .batch_size = 96,
                        .schedule = {.peak = 0.025},
                        .optimizer = kPaperSgd,
                        .augmentation = {.shift = 4, .flip = true, .cutout = 16}},
            .drop_path = 0.2,
            .auxiliary_weight = 0.4};
  }
  if (name != "small" && name != "demo") refuse_preset(name);
  return {.weights = {.shape = {.cells = 5, .stem_stride = 2},
                      .epochs = 3,
                      .batch_size = name == "demo" ? 32 : 96,
                      .schedule = {.peak = 5e-3, .warmup = 0.1},
                      .optimizer = kQuickAdamW,
                      .augmentation = {.shift = 1, .flip = true, .cutout = 4}},
          .drop_path = 0.05,
          .auxiliary_weight = 0.4};
}

}  // namespace tutti::nas::internal
