#pragma once

#include <bit>
#include <cstdint>
#include <stdexcept>
#include <string>

#include "tutti/asr/internal/model/model.h"
#include "tutti/internal/io/json_fields.h"

// What any model's configuration file may ask for. Functions throw std::runtime_error.
namespace tutti::asr::internal {

inline constexpr int64_t kMaxWidth = 2048;
inline constexpr int64_t kMaxLayers = 64;
inline constexpr int64_t kMaxHeads = 32;
inline constexpr int64_t kMaxKernel = 255;
inline constexpr int64_t kMaxChannels = 1024;

// The fields that Hugging Face's front end and ours share, two of them under other names.
inline audio::MelOptions read_framing(const io::JsonFields& fields, const std::string& rate_key,
                                      const std::string& bands_key) {
  const int64_t rate = fields.integer(rate_key, 4000, 48000);
  audio::MelOptions mel = speech_mel(rate, fields.integer(bands_key, 1, 256));
  mel.n_fft = fields.integer("n_fft", 16, 4096);
  mel.win_length = fields.integer("win_length", 16, mel.n_fft);
  mel.hop_length = fields.integer("hop_length", rate / 100, rate);
  mel.preemphasis = fields["preemphasis"].is_null() ? 0 : fields.number("preemphasis", 0, 1);
  return mel;
}

inline void check_sizes_agree(const ConformerOptions& encoder) {
  if (encoder.width % 2 != 0 || encoder.width % encoder.heads != 0) {
    throw std::runtime_error("the encoder's width must be even and a multiple of its heads");
  }
  if (!std::has_single_bit(static_cast<uint64_t>(encoder.subsampling_factor))) {
    throw std::runtime_error("subsampling_factor must be 2, 4, 8 or 16");
  }
  if (encoded_length(encoder, encoder.bands) == 0) {
    throw std::runtime_error("there are too few bands for this subsampling");
  }
}

}  // namespace tutti::asr::internal
