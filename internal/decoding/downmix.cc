#include "tutti/internal/decoding/downmix.h"

#include <algorithm>
#include <iterator>

namespace tutti::decoding {
namespace {

using Signs = std::vector<double>;

constexpr int64_t kMostWindowValues = 1 << 20;
// Channels cancel if their sum has less than this share of their power, which is a loss of 6 dB.
// Unrelated channels keep all of it.
constexpr double kLeastShare = 0.25;
// The power of the last bit of 16.
constexpr double kSilence = 1e-9;

// How the channels of a window vary together.
class Covariance {
 public:
  Covariance(std::span<const float> samples, int64_t channels)
      : channels_(channels), values_(channels * channels) {
    // With many channels, a sample of the window keeps the cost in proportion to them.
    const int64_t step = channels * ((channels + 7) / 8);
    const int64_t count = (std::ssize(samples) + step - 1) / step;
    std::vector<double> means(channels);
    for (int64_t a = 0; a < channels; ++a) {
      for (int64_t i = 0; i < count; ++i) means[a] += samples[i * step + a];
      means[a] /= count;
      for (int64_t b = 0; b <= a; ++b) {
        double sum = 0;
        for (int64_t i = 0; i < count; ++i) {
          sum += (samples[i * step + a] - means[a]) * (samples[i * step + b] - means[b]);
        }
        values_[a * channels + b] = values_[b * channels + a] = sum / count;
      }
      total_ += at(a, a);
    }
  }

  double power_of_sum(const Signs& signs) const {
    double power = total_;
    for (int64_t a = 0; a < channels_; ++a) power += agreement(signs, a);
    return power;
  }

  // All together, or a pair that is not much fainter than the rest.
  bool cancels(const Signs& signs) const {
    if (total_ < kSilence) return false;
    for (int64_t a = 0; a < channels_; ++a) {
      for (int64_t b = 0; b < a; ++b) {
        const double apart = at(a, a) + at(b, b);
        const double together = apart + 2 * signs[a] * signs[b] * at(a, b);
        if (together < kLeastShare * apart && apart > total_ / 100) return true;
      }
    }
    return power_of_sum(signs) < kLeastShare * total_;
  }

  // The covariance of one channel with the sum of the others.
  double agreement(const Signs& signs, int64_t a) const {
    double sum = 0;
    for (int64_t b = 0; b < channels_; ++b) sum += a == b ? 0 : signs[a] * signs[b] * at(a, b);
    return sum;
  }

 private:
  double at(int64_t a, int64_t b) const { return values_[a * channels_ + b]; }

  int64_t channels_;
  std::vector<double> values_;
  double total_ = 0;
};

}  // namespace

Downmix::Downmix(int64_t sample_rate, int64_t channels)
    : channels_(channels),
      window_(std::min(std::max<int64_t>(sample_rate / 2, 4000), kMostWindowValues / channels)),
      signs_(channels, 1) {}

void Downmix::choose_signs(std::span<const float> samples) {
  const Covariance covariance(samples, channels_);
  // Signs stay while they help, so that they do not flicker in noise.
  const Signs plain(channels_, 1);
  if (covariance.power_of_sum(plain) > covariance.power_of_sum(signs_)) signs_ = plain;
  for (int64_t turn = 0; turn < channels_ && covariance.cancels(signs_); ++turn) {
    int64_t worst = 0;
    double least = 0;
    for (int64_t channel = 0; channel < channels_; ++channel) {
      if (const double agreement = covariance.agreement(signs_, channel); agreement <= least) {
        worst = channel;
        least = agreement;
      }
    }
    if (least == 0) break;
    signs_[worst] = -signs_[worst];
    // The first channel keeps its polarity.
    if (worst == 0) std::ranges::for_each(signs_, [](double& sign) { sign = -sign; });
  }
}

bool Downmix::mix(std::span<float> samples) {
  const int64_t count = std::ssize(samples) / channels_;
  const Signs before = signs_;
  // A few samples may be opposed by chance.
  if (count >= window_ / 5) choose_signs(samples);
  // A sudden change of sign would click.
  const int64_t fade = started_ && signs_ != before ? window_ / 100 : 0;
  started_ = true;
  for (int64_t i = 0; i < count; ++i) {
    const double old_share = i < fade ? 1 - static_cast<double>(i) / fade : 0;
    double sum = 0;
    for (int64_t channel = 0; channel < channels_; ++channel) {
      const double sign = signs_[channel] + old_share * (before[channel] - signs_[channel]);
      sum += sign * samples[i * channels_ + channel];
    }
    samples[i] = static_cast<float>(sum / channels_);
  }
  return std::ranges::count(signs_, -1) > 0;
}

}  // namespace tutti::decoding
