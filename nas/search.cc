#include "tutti/nas/search.h"

#include <stdexcept>
#include <string>

#include "tutti/internal/app/logging.h"
#include "tutti/internal/app/program.h"
#include "tutti/nas/internal/jobs/search_job.h"

namespace tutti::nas {
namespace {

internal::ImageSet as_set(const at::Tensor& images, const at::Tensor& labels) {
  if (!images.defined() || images.dim() != 4 || images.scalar_type() != at::kByte ||
      images.size(0) < 2 || images.numel() == 0) {
    throw std::invalid_argument("search: images must be uint8 [N, C, H, W], with N at least 2");
  }
  if (!labels.defined() || labels.sizes() != at::IntArrayRef{images.size(0)} ||
      labels.scalar_type() != at::kLong || labels.min().item<int64_t>() < 0 ||
      labels.max().item<int64_t>() >= 100000) {
    throw std::invalid_argument(
        c10::str("search: labels must be int64 [", images.size(0), "], from 0 to 99999"));
  }
  internal::ImageSet set{images.cpu().permute({0, 2, 3, 1}), labels.cpu().contiguous(), {}};
  for (int64_t label = 0, last = labels.max().item<int64_t>(); label <= last; ++label)
    set.classes.push_back(std::to_string(label));
  return set;
}

internal::Method method_of(const SearchOptions& options, const trainer::RunOptions& run) {
  if (!options.method.empty()) return internal::parse_method(options.method);
  return internal::recorded_method(run).value_or(
      options.finalists || options.epochs ? internal::Method::kHalving : internal::Method::kScreen);
}

internal::SearchRecipe recipe_of(const SearchOptions& options, internal::Method method) {
  internal::SearchRecipe recipe = internal::search_preset("small", method);
  const auto take = [](const char* name, bool is_used, const std::optional<int64_t>& given,
                       double least, double most, int64_t& value) {
    if (!given) return;
    if (!is_used)
      throw std::invalid_argument(c10::str("search: this method has no use for ", name));
    value = app::within(name, *given, least, most);
  };
  take("candidates", !recipe.is_differentiable(), options.candidates, 1, 1000000,
       recipe.candidates);
  take("finalists", method == internal::Method::kHalving, options.finalists, 1, 10000,
       recipe.finalists);
  take("epochs", method != internal::Method::kScreen, options.epochs, 1, 100000,
       recipe.weights.epochs);
  take("train_size", true, options.train_size, 2, internal::kAllImages, recipe.weights.train_size);
  recipe.weights.augmentation.flip = options.flip;
  recipe.budget = options.budget;
  return recipe;
}

}  // namespace

std::vector<Candidate> search(const Space& space, const at::Tensor& images,
                              const at::Tensor& labels, const SearchOptions& options) {
  if (options.resume && options.out.empty())
    throw std::invalid_argument("search: resume needs a folder as `out`");
  const trainer::RunOptions run_options{.out = options.out,
                                        .resume = options.resume,
                                        .devices = options.devices,
                                        .seed = options.seed,
                                        .group = options.group};
  const internal::SearchRecipe recipe = recipe_of(options, method_of(options, run_options));
  const internal::ImageSet set = as_set(images, labels);

  app::start_logging();
  trainer::Run run("nas-search", internal::options_for(recipe.method, run_options));
  return internal::search_space({.space = &space, .name = "custom"}, set, recipe, run).ranked;
}

}  // namespace tutti::nas
