#include "tutti/nas/internal/data/feed.h"

#include <ATen/Functions.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <string_view>
#include <utility>

#include "tutti/dp/sampler.h"
#include "tutti/internal/io/digest.h"
#include "tutti/internal/ops/row_keys.h"
#include "tutti/internal/trainer/random.h"
#include "tutti/kernels/row_random.h"

namespace tutti::nas::internal {
namespace {

std::vector<int64_t> counted(int64_t count) {
  std::vector<int64_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

// One image [H, W, C], with five numbers from 0 to 1 that decide its augmentation.
void render(const uint8_t* from, at::IntArrayRef shape, const Scaling& scaling,
            const Augmentation& a, const float* draws, float* to) {
  const int64_t height = shape[0], width = shape[1], channels = shape[2];
  const auto pick = [&](int which, int64_t choices) {
    return static_cast<int64_t>(double{draws[which]} * choices);
  };
  const int64_t down = pick(0, 2 * a.shift + 1) - a.shift,
                right = pick(1, 2 * a.shift + 1) - a.shift;
  const bool mirrored = a.flip && pick(2, 2) == 1;
  const int64_t top = pick(3, height) - a.cutout / 2, left = pick(4, width) - a.cutout / 2;
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x) {
      const int64_t row = y + down, column = (mirrored ? width - 1 - x : x) + right;
      const bool inside = row >= 0 && row < height && column >= 0 && column < width;
      const bool blank = y >= top && y < top + a.cutout && x >= left && x < left + a.cutout;
      for (int64_t c = 0; c < channels; ++c) {
        const double value = inside ? from[(row * width + column) * channels + c] * (1.0 / 255) : 0;
        *to++ = blank ? 0 : static_cast<float>((value - scaling.mean[c]) / scaling.deviation[c]);
      }
    }
  }
}

}  // namespace

Feed::Feed(ImageSet set, Scaling scaling, dp::ProcessGroup group, int64_t shards)
    : set_(std::move(set)),
      scaling_(std::move(scaling)),
      group_(std::move(group)),
      shards_(shards) {
  set_.pixels = set_.pixels.contiguous();
}

std::vector<std::vector<int64_t>> Feed::batches(int64_t batch_size, std::optional<uint64_t> seed,
                                                int64_t epoch) const {
  return dp::Sampler(
             set_.size(),
             {.batch_size = batch_size, .shuffle = seed.has_value(), .seed = seed.value_or(0)})
      .batches(epoch);
}

Batch Feed::take(const std::vector<int64_t>& items, const Augmentation& augmentation, uint64_t seed,
                 int64_t step) const {
  const std::vector<int64_t> places = dp::rank_share(counted(std::ssize(items)), group_, shards_);
  const at::IntArrayRef shape = set_.pixels.sizes().slice(1);
  const at::Tensor images =
      at::empty({std::ssize(places), shape[0], shape[1], shape[2]}, at::kFloat);
  const at::Tensor rows = at::tensor(places, at::kLong);
  const kernels::RowRandom random(trainer::random_stream(seed, trainer::Purpose::kAugmentation)(),
                                  step, rows);
  const at::Tensor draws = ops::row_uniform(rows.size(0), 5);
  const int64_t size = shape[0] * shape[1] * shape[2];
  std::vector<int64_t> labels;
  for (int64_t i = 0; i < std::ssize(places); ++i) {
    const int64_t item = items[places[i]];
    render(set_.pixels.data_ptr<uint8_t>() + item * size, shape, scaling_, augmentation,
           draws.data_ptr<float>() + 5 * i, images.data_ptr<float>() + i * size);
    labels.push_back(set_.labels.data_ptr<int64_t>()[item]);
  }
  return {images.permute({0, 3, 1, 2}).to(c10::get_default_dtype()), at::tensor(labels, at::kLong),
          rows};
}

Batch Feed::first(int64_t count) const {
  return Feed(set_, scaling_).take(counted(std::min(count, set_.size())));
}

io::Json Feed::describe() const {
  return ImageFormat{set_.pixels.size(1), set_.pixels.size(2), scaling_, set_.classes, set_.levels}
      .to_json();
}

std::string Feed::checksum() const {
  io::Digest digest;
  const auto size = static_cast<size_t>(set_.pixels.numel() / set_.size());
  for (int64_t i = 0; i < set_.size(); ++i) {
    digest.add(std::to_string(set_.labels.data_ptr<int64_t>()[i])
                   .append(static_cast<const char*>(set_.pixels.data_ptr()) + i * size, size));
  }
  return digest.of("images");
}

ImageSet shuffled(const ImageSet& set, uint64_t seed, int64_t most) {
  const dp::Sampler sampler(
      set.size(),
      {.batch_size = most, .seed = trainer::random_stream(seed, trainer::Purpose::kSplit)()});
  return set.select(sampler.batches(0).front());
}

}  // namespace tutti::nas::internal
