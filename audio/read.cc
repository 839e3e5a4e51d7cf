#include "tutti/audio/read.h"

#include <c10/util/Exception.h>
#include <c10/util/FunctionRef.h>

#include <cstdlib>
#include <iostream>
#include <stdexcept>
#include <string>

#include "tutti/internal/base/require.h"
#include "tutti/internal/decoding/block_reader.h"
#include "tutti/internal/decoding/file.h"
#include "tutti/internal/decoding/resampler.h"

namespace tutti::audio {
namespace {

using base_internal::require;
using decoding::File;

torch::Tensor to_tensor(decoding::Samples samples) {
  return torch::from_blob(samples.values.release(), {samples.size}, std::free, torch::kFloat);
}

Audio decode_range(const std::string& name, const File& file, const ReadOptions& options) {
  decoding::BlockReader reader(file, options.sample_rate, options.offset_seconds,
                               options.duration_seconds,
                               {.channel = options.channel, .track = options.track});
  Audio audio{.samples = to_tensor(reader.rest()), .sample_rate = reader.sample_rate()};
  if (const auto warning = reader.warning()) {
    TORCH_WARN(name, ": ", *warning);
  }
  return audio;
}

Audio read_named(const std::string& name, c10::function_ref<File()> open,
                 const ReadOptions& options) {
  require(options.sample_rate >= 0, name, ": sample_rate is ", options.sample_rate,
          "; it cannot be negative");
  require(options.offset_seconds >= 0, name, ": offset_seconds is ", options.offset_seconds,
          "; it must be at least 0");
  require(options.duration_seconds.value_or(0) >= 0, name, ": duration_seconds is ",
          options.duration_seconds.value_or(0), "; it must be at least 0");
  require(options.channel.value_or(0) >= 0, name, ": channel is ", options.channel.value_or(0),
          "; channels count from 0");
  require(options.track.value_or(0) >= 0, name, ": track is ", options.track.value_or(0),
          "; tracks count from 0");
  try {
    return decode_range(name, open(), options);
  } catch (const std::exception& error) {
    throw std::runtime_error(name + ": " + error.what());
  }
}

}  // namespace

Audio read(const std::filesystem::path& path, const ReadOptions& options) {
  return read_named(path.string(), [&] { return File::open(path); }, options);
}

Audio read(std::istream& stream, const ReadOptions& options) {
  return read_named(
      &stream == &std::cin ? "standard input" : "audio stream",
      [&] { return File::from_stream(stream); }, options);
}

Audio decode(std::span<const std::byte> bytes, const ReadOptions& options) {
  return read_named("audio buffer", [&] { return File::from_bytes(bytes); }, options);
}

torch::Tensor resample(const torch::Tensor& samples, int64_t from_rate, int64_t to_rate) {
  require(samples.is_cpu() && samples.is_floating_point() && samples.dim() > 0,
          "resample: the samples are ", samples.scalar_type(), " of shape ", samples.sizes(),
          " on ", samples.device(), "; they must be floating point, [..., n], on the CPU");
  const auto input = samples.detach().to(torch::kFloat).contiguous();
  auto shape = input.sizes().vec();
  const int64_t count = shape.back();
  shape.back() = decoding::Resampler(from_rate, to_rate).resampled_size(count);
  const auto convert = [&](int64_t row) {
    decoding::Resampler resampler(from_rate, to_rate);
    resampler.push(std::span(input.data_ptr<float>() + row * count, count));
    return to_tensor(resampler.finish());
  };
  if (input.numel() == 0) return torch::empty(shape, torch::kFloat);
  const int64_t rows = input.numel() / count;
  if (rows == 1) return convert(0).view(shape);
  const auto result = torch::empty({rows, shape.back()}, torch::kFloat);
  for (int64_t row = 0; row < rows; ++row) result[row].copy_(convert(row));
  return result.view(shape);
}

}  // namespace tutti::audio
