#include "tutti/asr/internal/training/loader.h"

#include <ATen/ops/pad_sequence.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <random>
#include <stdexcept>

#include "tutti/dp/sampler.h"
#include "tutti/internal/trainer/random.h"

namespace tutti::asr::internal {

std::vector<std::string> TrainingSet::texts() const {
  std::vector<std::string> all;
  for (const Utterance& clip : clips) all.push_back(clip.text);
  return all;
}

at::Tensor TrainingSet::read(int64_t clip, int64_t sample_rate) const {
  try {
    return read_clip(clips[clip], sample_rate);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(clips[clip].origin.name() + ": " + error.what());
  }
}

std::vector<bool> fits_faster(const TrainingSet& set, const ModelConfig& config,
                              const Recipe& recipe) {
  const int64_t rate = std::llround(config.mel.sample_rate / (1 + recipe.speed_perturbation));
  std::vector<bool> fits(set.clips.size(), true);
  for (size_t i = 0; i < fits.size() && rate < config.mel.sample_rate; ++i) {
    fits[i] =
        config.fits(config.tokens.encode(set.styled.empty() ? set.clips[i].text : set.styled[i]),
                    set.sizes[i].at(rate));
  }
  return fits;
}

Loader::Loader(const TrainingSet& set, const std::vector<bool>& fits_faster,
               const ModelConfig& config, const Recipe& recipe, uint64_t seed, int64_t epoch,
               const dp::ProcessGroup& group, int64_t shards)
    : set_(set), config_(config), accumulate_(recipe.accumulate) {
  std::mt19937_64 random = trainer::random_stream(seed, trainer::Purpose::kBatches, epoch);
  const int64_t plain = config.mel.sample_rate;
  std::vector<int64_t> lengths;
  for (size_t i = 0; i < set.clips.size(); ++i) {
    const double speed = 1 + recipe.speed_perturbation * (static_cast<int>(random() % 3) - 1);
    int64_t rate = std::llround(plain / speed);
    if (rate < plain && !fits_faster[i]) rate = plain;
    rates_.push_back(rate);
    lengths.push_back(set.sizes[i].at(rate));
  }
  const BatchLimits limits{.clips = recipe.batch_size,
                           .padded_samples = std::llround(recipe.batch_seconds * plain)};
  for (const Batch& batch : bucketed_batches(lengths, limits, random)) {
    std::vector<double> costs;
    for (const int64_t clip : batch) costs.push_back(lengths[clip]);
    const Batch& share =
        batches_.emplace_back(shards > 0 ? dp::rank_share(batch, group, shards)
                                         : dp::rank_share(batch, group, dp::Split::by_cost(costs)));
    first_rows_.push_back(std::ranges::search(batch, share).begin() - batch.begin());
  }
}

int64_t Loader::steps() const { return (std::ssize(batches_) + accumulate_ - 1) / accumulate_; }

std::vector<Examples> Loader::take(int64_t step) {
  if (!ahead_) {
    ahead_.emplace(
        steps(), [this](int64_t next) { return load(next); },
        train::LoaderOptions{.first_batch = step});
  }
  return ahead_->next();
}

std::vector<Examples> Loader::load(int64_t step) const {
  std::vector<Examples> loaded;
  const int64_t end = std::min((step + 1) * accumulate_, std::ssize(batches_));
  for (int64_t i = step * accumulate_; i < end; ++i) {
    std::vector<at::Tensor> waves;
    std::vector<at::Tensor> targets;
    std::vector<int64_t> samples;
    for (const int64_t index : batches_[i]) {
      waves.push_back(set_.frames.empty() ? set_.read(index, rates_[index]) : set_.frames[index]);
      samples.push_back(set_.sizes[index].at(rates_[index]));
      targets.push_back(at::tensor(
          config_.tokens.encode(set_.styled.empty() ? set_.clips[index].text : set_.styled[index]),
          at::kLong));
    }
    const bool has_waves = set_.frames.empty() || waves.empty();
    loaded.push_back({has_waves ? pad(waves, at::kFloat)
                                : Padded{at::pad_sequence(waves, /*batch_first=*/true),
                                         at::tensor(samples, at::kLong)},
                      pad(targets, at::kLong), first_rows_[i]});
  }
  return loaded;
}

}  // namespace tutti::asr::internal
