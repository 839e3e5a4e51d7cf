#include "tutti/nas/internal/jobs/classify_job.h"

#include <ATen/Functions.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <cstdint>
#include <stdexcept>

#include "tutti/internal/base/pipeline.h"
#include "tutti/internal/io/files.h"
#include "tutti/internal/trainer/hold.h"
#include "tutti/nas/internal/data/feed.h"
#include "tutti/nas/internal/formats/macro_files.h"
#include "tutti/nas/internal/formats/network_files.h"

namespace tutti::nas::internal {
namespace {

// In a batch: 256 pictures of 32x32.
constexpr int64_t kPixelsToClassify = 1 << 18;

torch::nn::Sequential load_classifier(const std::filesystem::path& folder) {
  const bool has_model = std::filesystem::exists(folder / io::kConfigFile);
  const io::Json config = has_model ? io::read_json(folder / io::kConfigFile) : io::Json();
  const io::Json type = config.contains("model_type") ? config["model_type"] : io::Json();
  if (type == kMacroNetworkFormat.type) return torch::nn::Sequential(load_macro_network(folder));
  if (type == kNetworkFormat.type || !std::filesystem::exists(folder / "genotype.json"))
    return torch::nn::Sequential(load_network(folder));
  throw std::runtime_error(folder.string() + " has a genotype but no trained classifier: give it " +
                           "to //nas:train as --genotype, and use that program's folder");
}

ImageFormat read_image_format(const std::filesystem::path& file) {
  const io::Json config = io::read_json(file);
  return io::about_file(
      file, [&] { return ImageFormat::from_json(io::JsonFields(config).section("images")); });
}

}  // namespace

Classifier::Classifier(const std::filesystem::path& folder, const device::Placement& placement)
    : parallel_([folder] { return load_classifier(folder); }, placement),
      format_(read_image_format(folder / io::kConfigFile)) {
  parallel_.module()->eval();
}

void Classifier::label_all(const std::vector<std::filesystem::path>& files,
                           const std::function<bool(size_t, const Label&)>& take) {
  const c10::AutoGradMode no_grad(false);
  const auto held = trainer::hold_for_inference(parallel_);
  const auto most = static_cast<size_t>(std::max<int64_t>(
      kPixelsToClassify / (format_.height * format_.width), std::ssize(parallel_.devices())));
  for (size_t first = 0; first < files.size(); first += most) {
    std::vector<Label> labels(std::min(most, files.size() - first));
    const int64_t count = std::ssize(labels);
    const ImageSet set{
        at::zeros({count, format_.height, format_.width, format_.channels()}, at::kByte),
        at::zeros({count}, at::kLong), format_.classes};
    base_internal::concurrently(labels.size(), [&](size_t i) {
      try {
        set.pixels[i].copy_(format_.read(files[first + i]));
      } catch (const std::runtime_error& error) {
        labels[i].error = error.what();
      }
    });
    const at::Tensor logits = parallel_.apply(
        [](torch::nn::Sequential& net, const at::Tensor& images) { return net->forward(images); },
        Feed(set, format_.scaling).first(count).images);
    if (logits.size(1) != std::ssize(format_.classes)) {
      throw std::runtime_error(c10::str("the model has ", logits.size(1), " classes, but its ",
                                        io::kConfigFile, " names ", format_.classes.size()));
    }
    const auto [probabilities, classes] = logits.cpu().softmax(1).max(1);
    for (int64_t i = 0; i < count; ++i) {
      labels[i].name = format_.classes[classes[i].item<int64_t>()];
      labels[i].probability = probabilities[i].item<double>();
      if (!take(first + i, labels[i])) return;
    }
  }
}

}  // namespace tutti::nas::internal
