#include "tutti/internal/decoding/resampler.h"

#include <algorithm>
#include <mutex>
#include <new>
#include <stdexcept>
#include <string>
#include <tuple>
#include <utility>

namespace tutti::decoding {
namespace {

// Bounds the memory that a false rate in a header can claim.
constexpr int kLargestRatio = 256;
constexpr int64_t kBlock = 1 << 14;

void check(soxr_error_t error) {
  if (error != nullptr) throw std::runtime_error(std::string("cannot resample: ") + error);
}

// realloc remaps large blocks instead of copying them, so growing needs no second buffer.
void resize(Samples& samples, int64_t capacity) {
  void* moved = std::realloc(samples.values.get(), std::max<int64_t>(capacity, 1) * sizeof(float));
  if (moved == nullptr) throw std::bad_alloc();
  std::ignore = samples.values.release();
  samples.values.reset(static_cast<float*>(moved));
}

int64_t at_other_rate(int64_t count, int64_t from_rate, int64_t to_rate) {
  return static_cast<int64_t>((static_cast<__int128>(count) * to_rate + from_rate - 1) / from_rate);
}

}  // namespace

Resampler::Resampler(int64_t from_rate, int64_t to_rate)
    : first_rate_(from_rate), from_rate_(from_rate), to_rate_(to_rate) {
  make_converter();
}

void Resampler::make_converter() {
  const double ratio = static_cast<double>(to_rate_) / static_cast<double>(from_rate_);
  if (from_rate_ <= 0 || to_rate_ <= 0 || ratio > kLargestRatio || ratio * kLargestRatio < 1) {
    throw std::invalid_argument("cannot resample from " + std::to_string(from_rate_) + " Hz to " +
                                std::to_string(to_rate_) +
                                " Hz; the rates must be positive and differ at most " +
                                std::to_string(kLargestRatio) + "-fold");
  }
  converter_.reset();
  if (from_rate_ == to_rate_) return;
  // soxr sets up its global tables without a lock.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  soxr_error_t error = nullptr;
  converter_.reset(soxr_create(from_rate_, to_rate_, 1, &error, nullptr, nullptr, nullptr));
  check(error);
}

void Resampler::change_input_rate(int64_t from_rate) {
  if (from_rate == from_rate_) return;
  drain();
  received_earlier_ = received_at_first_rate();
  received_ = 0;
  from_rate_ = from_rate;
  make_converter();
}

int64_t Resampler::resampled_size(int64_t count) const {
  return at_other_rate(count, first_rate_, to_rate_);
}

int64_t Resampler::received_at_first_rate() const {
  return received_earlier_ + at_other_rate(received_, from_rate_, first_rate_);
}

void Resampler::reserve(int64_t more) {
  if (samples_.size + more <= capacity_) return;
  capacity_ = std::max(samples_.size + more, capacity_ + capacity_ / 2);
  resize(samples_, capacity_);
}

void Resampler::convert(const float* block, int64_t count) {
  // Room for all that is still owed, so that soxr takes the whole block.
  const int64_t room = resampled_size(received_at_first_rate()) - taken_ - samples_.size + 16;
  reserve(room);
  size_t written = 0;
  check(soxr_process(converter_.get(), block, count, nullptr, samples_.values.get() + samples_.size,
                     room, &written));
  samples_.size += static_cast<int64_t>(written);
}

void Resampler::push(std::span<const float> block) {
  for (int64_t done = 0; done < std::ssize(block); done += kBlock) {
    const int64_t count = std::min(kBlock, std::ssize(block) - done);
    received_ += count;
    if (converter_) {
      convert(block.data() + done, count);
    } else {
      reserve(count);
      std::copy_n(block.data() + done, count, samples_.values.get() + samples_.size);
      samples_.size += count;
    }
  }
}

Samples Resampler::take() {
  taken_ += samples_.size;
  capacity_ = 0;
  return std::exchange(samples_, {});
}

void Resampler::drain() {
  if (converter_) convert(nullptr, 0);
  const int64_t size = std::max<int64_t>(resampled_size(received_at_first_rate()) - taken_, 0);
  reserve(size - samples_.size);
  // soxr rounds the length to the nearest.
  for (int64_t i = samples_.size; i < size; ++i) samples_.values.get()[i] = 0;
  samples_.size = size;
}

Samples Resampler::finish() {
  drain();
  resize(samples_, samples_.size);
  return std::move(samples_);
}

}  // namespace tutti::decoding
