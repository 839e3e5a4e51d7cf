#include "tutti/audio/read.h"

#include <sndfile.h>
#include <soxr.h>

#include <cmath>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "tutti/audio/internal/require.h"

namespace tutti::audio {

Audio read(const std::filesystem::path& path, const ReadOptions& options) {
  const auto fail = [&](const std::string& why) {
    return std::runtime_error(path.string() + ": " + why);
  };
  if (!std::filesystem::exists(path)) throw fail("No such file or directory");
  SF_INFO info{};
  const std::unique_ptr<SNDFILE, decltype(&sf_close)> file(sf_open(path.c_str(), SFM_READ, &info),
                                                           sf_close);
  if (!file) throw fail("not audio in a known format");
  const int64_t first = std::llround(options.offset_seconds * info.samplerate);
  if (first != 0 && sf_seek(file.get(), first, SEEK_SET) < 0) throw fail("offset out of range");
  int64_t wanted = info.frames;
  if (options.duration_seconds) wanted = std::llround(*options.duration_seconds * info.samplerate);
  std::vector<torch::Tensor> blocks = {torch::empty({0})};
  while (wanted > 0) {
    const auto block = torch::empty({std::min<int64_t>(wanted, 16384), info.channels});
    const int64_t got = sf_readf_float(file.get(), block.data_ptr<float>(), block.size(0));
    if (got <= 0) break;
    blocks.push_back(block.slice(0, 0, got).mean(1));
    wanted -= got;
  }
  const int64_t rate = options.sample_rate == 0 ? info.samplerate : options.sample_rate;
  return {.samples = resample(torch::cat(blocks), info.samplerate, rate), .sample_rate = rate};
}

torch::Tensor resample(const torch::Tensor& samples, int64_t from_rate, int64_t to_rate) {
  internal::require(from_rate > 0 && to_rate > 0, "resample: the rates must be positive");
  if (from_rate == to_rate) return samples;
  const auto in = samples.to(torch::kFloat).contiguous();
  auto shape = in.sizes().vec();
  const int64_t n = shape.back();
  const int64_t m = shape.back() = (n * to_rate + from_rate / 2) / from_rate;
  auto out = torch::zeros(shape);
  for (int64_t row = 0; m > 0 && row < out.numel() / m; ++row) {
    if (const char* error =
            soxr_oneshot(from_rate, to_rate, 1, in.data_ptr<float>() + row * n, n, nullptr,
                         out.data_ptr<float>() + row * m, m, nullptr, nullptr, nullptr, nullptr)) {
      throw std::runtime_error(std::string("resample: ") + error);
    }
  }
  return out;
}

}  // namespace tutti::audio
