#include "tutti/nas/internal/jobs/flags.h"

#include <absl/flags/flag.h>

#include <optional>

#include "tutti/internal/app/program.h"
#include "tutti/internal/trainer/flags.h"

constexpr int64_t kImageSize = 32;

ABSL_FLAG(std::string, data, "",
          "A folder with IDX files, CIFAR's binary files, or a folder of pictures for "
          "each class. Without it, shapes are generated.");
ABSL_FLAG(int64_t, image_size, kImageSize,
          "The side that the pictures of class folders are scaled to.");
ABSL_FLAG(std::string, preset, "",
          "The size and recipe: small (the default with --data), demo (without), or cifar10, the "
          "paper's. A macro network also trains with adamw, which is shorter and less accurate.");
ABSL_FLAG(std::string, space, "",
          "macro, for the eight layers of NAS-Bench-Macro, or darts, for its cells. A search takes "
          "macro, unless another flag or its checkpoint needs cells. Training takes the space of "
          "--genotype, and darts for random:SEED.");
ABSL_FLAG(std::optional<double>, max_flops, std::nullopt,
          "A hard cap on the network's multiply-adds for one image, such as 4e7.");
ABSL_FLAG(
    std::optional<double>, max_latency_ms, std::nullopt,
    "A hard cap on the network's time for one image on the first device. A CPU uses one thread.");
ABSL_FLAG(std::optional<int64_t>, cells, std::nullopt, "Overrides the preset's depth.");
ABSL_FLAG(std::optional<int64_t>, channels, std::nullopt,
          "Overrides the channels of the first cell.");
ABSL_FLAG(std::optional<int64_t>, stem_stride, std::nullopt,
          "1 keeps the image's size in the stem, and 2 halves it.");
ABSL_FLAG(std::optional<int64_t>, epochs, std::nullopt, "Overrides the preset's passes.");
ABSL_FLAG(std::optional<int64_t>, batch_size, std::nullopt,
          "The images in a batch, over all replicas and processes.");
ABSL_FLAG(std::optional<int64_t>, train_size, std::nullopt,
          "Uses at most this many images of the training set, drawn by --seed.");
ABSL_FLAG(std::optional<double>, learning_rate, std::nullopt, "Overrides the weights' peak rate.");
ABSL_FLAG(std::optional<double>, weight_decay, std::nullopt, "Overrides the preset's.");
ABSL_FLAG(std::optional<int64_t>, shift, std::nullopt,
          "Overrides how many pixels an image may be moved.");
ABSL_FLAG(bool, flip, true, "Mirrors half of the images. Give --noflip for digits or letters.");
ABSL_FLAG(std::optional<int64_t>, cutout, std::nullopt,
          "Overrides the side of the square that is blanked; 0 turns it off.");

namespace tutti::nas::internal {

std::filesystem::path data_from_flags() { return app::user_path(absl::GetFlag(FLAGS_data)); }

int64_t image_size_from_flags() {
  return app::within("image_size", absl::GetFlag(FLAGS_image_size), 4, 1024);
}

std::string preset_from_flags() {
  const std::string name = absl::GetFlag(FLAGS_preset);
  return !name.empty() ? name : data_from_flags().empty() ? "demo" : "small";
}

std::optional<SpaceName> space_from_flags() {
  const std::string name = absl::GetFlag(FLAGS_space);
  if (name.empty()) return std::nullopt;
  if (name == "darts") return SpaceName::kDarts;
  if (name == "macro") return SpaceName::kMacro;
  throw std::invalid_argument("--space is '" + name + "'; it must be darts or macro");
}

bool flags_shape_cells() { return any_given(FLAGS_cells, FLAGS_channels, FLAGS_stem_stride); }

std::string given_training_flag() {
  return first_given(FLAGS_epochs, FLAGS_batch_size, FLAGS_learning_rate, FLAGS_weight_decay,
                     FLAGS_shift, FLAGS_cutout);
}

Budget budget_from_flags() {
  Budget budget;
  if (const auto cap = absl::GetFlag(FLAGS_max_flops))
    budget.max_flops = app::within("max_flops", *cap, 1, 1e18);
  if (const auto cap = absl::GetFlag(FLAGS_max_latency_ms))
    budget.max_latency_ms = app::within("max_latency_ms", *cap, 1e-6, 1e9);
  return budget;
}

void override_shape_from_flags(Shape& shape, SpaceName space) {
  using trainer::override_with;
  refuse_unless(space == SpaceName::kDarts, "--space=macro", FLAGS_cells, FLAGS_channels,
                FLAGS_stem_stride);
  override_with(FLAGS_cells, 3, 100, shape.cells);
  override_with(FLAGS_channels, 1, 512, shape.channels);
  override_with(FLAGS_stem_stride, 1, 2, shape.stem_stride);
}

std::string flags_for_training() {
  std::string words;
  // The budget holds only for the shape that it was counted for.
  for (const auto* flag : {&FLAGS_cells, &FLAGS_channels, &FLAGS_stem_stride}) {
    if (const auto value = absl::GetFlag(*flag); value && budget_from_flags().is_capped())
      absl::StrAppend(&words, " --", absl::GetFlagReflectionHandle(*flag).Name(), "=", *value);
  }
  if (!data_from_flags().empty()) words += " --data=" + app::shell_word(data_from_flags());
  if (image_size_from_flags() != kImageSize)
    words += " --image_size=" + std::to_string(image_size_from_flags());
  if (!absl::GetFlag(FLAGS_preset).empty()) words += " --preset=" + absl::GetFlag(FLAGS_preset);
  return absl::GetFlag(FLAGS_flip) ? words : words + " --noflip";
}

void override_from_flags(WeightRecipe& r, SpaceName space) {
  using trainer::override_with;
  override_shape_from_flags(r.shape, space);
  override_with(FLAGS_epochs, 1, 100000, r.epochs);
  override_with(FLAGS_batch_size, space == SpaceName::kMacro ? 2 : 1, 100000, r.batch_size);
  override_with(FLAGS_train_size, 2, kAllImages, r.train_size);
  override_with(FLAGS_learning_rate, 0, 10, r.schedule.peak);
  override_with(FLAGS_weight_decay, 0, 1, r.optimizer.weight_decay);
  override_with(FLAGS_shift, 0, 1024, r.augmentation.shift);
  override_with(FLAGS_cutout, 0, 1024, r.augmentation.cutout);
  r.augmentation.flip = absl::GetFlag(FLAGS_flip);
  r.schedule.floor = std::min(r.schedule.floor, r.schedule.peak);
}

}  // namespace tutti::nas::internal
