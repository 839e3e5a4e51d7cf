#pragma once

#include <soxr.h>

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>

// Changes the sample rate with soxr. It works block by block, so a long file is never held twice.
namespace tutti::decoding {

struct Samples {
  std::unique_ptr<float, decltype(&std::free)> values{nullptr, std::free};
  int64_t size = 0;
};

// Collects blocks of one channel at another rate, or unchanged at the same rate.
class Resampler {
 public:
  // Throws std::invalid_argument unless the rates are positive and differ at most 256-fold.
  Resampler(int64_t from_rate, int64_t to_rate);

  void push(std::span<const float> block);

  // The following blocks have this rate. The result is as long as if they had first been resampled
  // to the rate that the input started with. Throws as the constructor does.
  void change_input_rate(int64_t from_rate);

  // The samples that `count` at the first rate give in all, rounded up.
  int64_t resampled_size(int64_t count) const;

  // Hands over the samples that are ready.
  Samples take();

  // Hands over the rest. Call it once, last.
  Samples finish();

 private:
  void make_converter();
  // All that was pushed, in samples at the first rate.
  int64_t received_at_first_rate() const;
  // Makes ready all that the blocks so far give.
  void drain();
  void reserve(int64_t more);
  // A null block drains the filter.
  void convert(const float* block, int64_t count);

  int64_t first_rate_;
  int64_t from_rate_;
  int64_t to_rate_;
  std::unique_ptr<soxr, decltype(&soxr_delete)> converter_{nullptr, soxr_delete};
  Samples samples_;
  int64_t capacity_ = 0;
  // Before the last change of rate, in samples at the first rate; and since.
  int64_t received_earlier_ = 0;
  int64_t received_ = 0;
  int64_t taken_ = 0;
};

}  // namespace tutti::decoding
