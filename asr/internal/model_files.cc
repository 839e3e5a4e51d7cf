#include "tutti/asr/internal/model_files.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cstdint>
#include <exception>
#include <stdexcept>
#include <string>
#include <vector>

#include "tutti/train/json.h"
#include "tutti/train/model_folder.h"

namespace tutti::asr::internal {
namespace {

using train::Json;

constexpr train::ModelFormat kFormat{.type = "tutti_asr", .version = 1};

// Reads the fields of one of config.json's objects.
class Section {
 public:
  Section(const Json& config, const std::string& name)
      : name_(name), fields_(config.value(name, Json())) {}

  int64_t integer(const std::string& key, int64_t least, int64_t most) const {
    const Json value = field(key);
    require(value.is_number_integer() && value >= least && value <= most, key,
            absl::StrCat("an integer from ", least, " to ", most));
    return value.get<int64_t>();
  }

  std::string choice(const std::string& key, const std::vector<std::string>& allowed) const {
    const Json value = field(key);
    require(value.is_string() && std::ranges::count(allowed, value.get<std::string>()) > 0, key,
            absl::StrJoin(allowed, " or "));
    return value.get<std::string>();
  }

  std::vector<std::string> strings(const std::string& key, size_t most) const {
    const Json value = field(key);
    require(
        value.is_array() && value.size() <= most &&
            std::all_of(value.begin(), value.end(), [](const Json& v) { return v.is_string(); }),
        key, absl::StrCat("a list of at most ", most, " strings"));
    return value.get<std::vector<std::string>>();
  }

 private:
  Json field(const std::string& key) const { return fields_.contains(key) ? fields_[key] : Json(); }

  void require(bool holds, const std::string& key, const std::string& what) const {
    if (!holds) throw std::runtime_error(absl::StrCat(name_, ".", key, " must be ", what));
  }

  std::string name_;
  Json fields_;
};

ModelConfig parse(const Json& json) {
  const Section features(json, "features");
  const Section encoder(json, "encoder");
  const Section tokens(json, "tokens");
  features.choice("normalization", {"peak"});
  Section(json, "head").choice("type", {"ctc"});
  const bool padded = encoder.choice("subsampling", {"padded", "unpadded"}) == "padded";
  const int64_t sample_rate = features.integer("sample_rate", 4000, 48000);
  const int64_t n_fft = features.integer("n_fft", 2, 4096);
  return {.sample_rate = sample_rate,
          .n_fft = n_fft,
          .win_length = features.integer("win_length", 1, n_fft),
          .hop_length = features.integer("hop_length", sample_rate / 100, sample_rate),
          .encoder = {.bands = features.integer("bands", 1, 256),
                      .width = encoder.integer("width", 2, 1024),
                      .layers = encoder.integer("layers", 1, 24),
                      .heads = encoder.integer("heads", 1, 16),
                      .kernel_size = encoder.integer("kernel_size", 1, 255),
                      .subsampling = padded ? Subsampling::kPadded : Subsampling::kUnpadded,
                      .subsampling_channels = encoder.integer("subsampling_channels", 1, 1024)},
          .tokens = Tokens(parse_token_kind(tokens.choice("kind", {"characters", "words"})),
                           tokens.strings("symbols", Tokens::kMaxSymbols))};
}

}  // namespace

void save_model(const std::filesystem::path& folder, const ModelConfig& config,
                const CtcModel& model) {
  const ConformerOptions& encoder = config.encoder;
  Json json;
  json["features"] = {{"sample_rate", config.sample_rate},
                      {"n_fft", config.n_fft},
                      {"win_length", config.win_length},
                      {"hop_length", config.hop_length},
                      {"bands", encoder.bands},
                      {"normalization", "peak"}};
  json["encoder"] = {
      {"width", encoder.width},
      {"layers", encoder.layers},
      {"heads", encoder.heads},
      {"kernel_size", encoder.kernel_size},
      {"subsampling", encoder.subsampling == Subsampling::kPadded ? "padded" : "unpadded"},
      {"subsampling_channels", encoder.subsampling_channels}};
  json["head"] = {{"type", "ctc"}};
  json["tokens"] = {{"kind", token_kind_name(config.tokens.kind())},
                    {"symbols", config.tokens.symbols()}};
  train::save_model(folder, kFormat, json, *model);
}

ModelConfig read_model_config(const std::filesystem::path& folder) {
  const Json json = train::read_config(folder, kFormat);
  try {
    return parse(json);
  } catch (const std::exception& error) {
    throw std::runtime_error((folder / "config.json").string() + ": " + error.what());
  }
}

}  // namespace tutti::asr::internal
