#include "tutti/nas/internal/data/image_format.h"

#include <ATen/Functions.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "tutti/internal/io/escape.h"
#include "tutti/nas/internal/data/picture.h"

namespace tutti::nas::internal {
namespace {

std::vector<double> for_each_channel(const io::JsonFields& fields, const std::string& key) {
  const io::Json& list = fields[key];
  fields.require(list.is_array() && (list.size() == 1 || list.size() == 3) &&
                     std::ranges::all_of(list, &io::Json::is_number),
                 key, "one number for grey pictures, or three for coloured ones");
  return list.get<std::vector<double>>();
}

}  // namespace

Scaling Scaling::of(const ImageSet& set) {
  const int64_t channels = set.pixels.size(3), count = set.pixels.numel() / channels;
  const at::Tensor pixels = set.pixels.contiguous();
  Scaling scaling;
  for (int64_t c = 0; c < channels; ++c) {
    int64_t sum = 0, squares = 0;
    const uint8_t* values = pixels.data_ptr<uint8_t>() + c;
    for (int64_t i = 0; i < count; ++i) {
      sum += values[i * channels];
      squares += values[i * channels] * values[i * channels];
    }
    const double mean = static_cast<double>(sum) / count;
    scaling.mean.push_back(mean / 255);
    scaling.deviation.push_back(
        std::sqrt(std::max(static_cast<double>(squares) / count - mean * mean, 1.0)) / 255);
  }
  return scaling;
}

ImageFormat ImageFormat::from_json(const io::JsonFields& fields) {
  ImageFormat format{
      .height = fields.integer("height", 1, 1 << 14),
      .width = fields.integer("width", 1, 1 << 14),
      .scaling = {for_each_channel(fields, "mean"), for_each_channel(fields, "deviation")},
      .classes = fields.strings("classes", 100000),
      .knows_levels = !fields["levels"].is_null()};
  const std::vector<double>& deviation = format.scaling.deviation;
  fields.require(std::ssize(deviation) == format.channels() && std::ranges::min(deviation) > 0,
                 "deviation", "a positive number for each mean");
  if (!format.knows_levels || fields["levels"].empty()) return format;
  const io::JsonFields levels = fields.section("levels");
  const auto black = static_cast<int32_t>(levels.integer("black", 0, 65534));
  format.levels = {black, static_cast<int32_t>(levels.integer("white", black + 1, 65535))};
  return format;
}

io::Json ImageFormat::to_json() const {
  io::Json names = io::Json::array();
  for (const std::string& name : classes) names.push_back(io::utf8_name(name));
  return {{"height", height},
          {"width", width},
          {"mean", scaling.mean},
          {"deviation", scaling.deviation},
          {"classes", names},
          {"levels", levels ? io::Json{{"black", levels->black}, {"white", levels->white}}
                            : io::Json::object()}};
}

at::Tensor ImageFormat::read(const std::filesystem::path& file) const {
  if (!knows_levels && !with_16_bits({file}).empty()) {
    throw std::runtime_error(file.string() +
                             " has 16 bits, and the model does not say how its own " +
                             "were stretched: repeat its //nas:train command with --resume");
  }
  at::Tensor picture = fit_picture(read_picture(file, levels), height, width);
  if (channels() == 3) return picture;
  // The luma of Rec. 601.
  const at::Tensor shares = at::tensor({0.299F, 0.587F, 0.114F}, at::kFloat);
  return picture.to(at::kFloat).mul(shares).sum(2, /*keepdim=*/true).round().to(at::kByte);
}

}  // namespace tutti::nas::internal
