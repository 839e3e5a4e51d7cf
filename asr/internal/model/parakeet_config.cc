#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "tutti/asr/internal/model/model_limits.h"
#include "tutti/asr/internal/model/parakeet.h"
#include "tutti/internal/io/files.h"
#include "tutti/internal/io/json_fields.h"
#include "tutti/internal/io/model_folder.h"

namespace tutti::asr::internal {
namespace {

namespace fs = std::filesystem;
using io::Json;
using io::JsonFields;

// A file may leave out what equals transformers' defaults.
ConformerOptions parse_encoder(const JsonFields& config) {
  const JsonFields fields = config.section("encoder_config", {{"hidden_size", 1024},
                                                              {"num_hidden_layers", 24},
                                                              {"num_attention_heads", 8},
                                                              {"intermediate_size", 4096},
                                                              {"hidden_act", "silu"},
                                                              {"subsampler_hidden_act", "relu"},
                                                              {"conv_kernel_size", 9},
                                                              {"subsampling_factor", 8},
                                                              {"subsampling_conv_channels", 256},
                                                              {"subsampling_conv_kernel_size", 3},
                                                              {"subsampling_conv_stride", 2},
                                                              {"num_mel_bins", 80},
                                                              {"scale_input", true}});
  fields.choice("hidden_act", {"silu", "swish"});
  fields.choice("subsampler_hidden_act", {"relu"});
  fields.integer("subsampling_conv_kernel_size", 3, 3);
  fields.integer("subsampling_conv_stride", 2, 2);
  const ConformerOptions encoder{
      .bands = fields.integer("num_mel_bins", 1, 256),
      .width = fields.integer("hidden_size", 2, kMaxWidth),
      .layers = fields.integer("num_hidden_layers", 1, kMaxLayers),
      .heads = fields.integer("num_attention_heads", 1, kMaxHeads),
      .kernel_size = fields.integer("conv_kernel_size", 1, kMaxKernel),
      .subsampling = Subsampling::kDepthwise,
      .subsampling_channels = fields.integer("subsampling_conv_channels", 1, kMaxChannels),
      .subsampling_factor = fields.integer("subsampling_factor", 2, 16),
      .feed_forward_width = fields.integer("intermediate_size", 1, 4 * kMaxWidth),
      .scale_input = fields.boolean("scale_input")};
  if (!fields["num_key_value_heads"].is_null()) {
    fields.integer("num_key_value_heads", encoder.heads, encoder.heads);
  }
  check_sizes_agree(encoder);
  return encoder;
}

int64_t parse_blank(const JsonFields& fields, const std::string& key) {
  const int64_t last = fields.integer("vocab_size", 2, Tokens::kMaxSymbols) - 1;
  return fields.integer(key, last, last);
}

std::vector<int64_t> parse_durations(const JsonFields& fields) {
  const Json list = fields["durations"];
  const auto is_duration = [](const Json& v) { return v.is_number_integer() && v >= 0 && v <= 64; };
  fields.require(list.is_array() && !list.empty() && list.size() <= 64 &&
                     std::all_of(list.begin(), list.end(), is_duration),
                 "durations", "a list of 1 to 64 integers from 0 to 64");
  return list.get<std::vector<int64_t>>();
}

// Fills in the model's head, and returns the blank.
int64_t parse_transducer(const Json& config, bool with_durations, ModelConfig& model) {
  const JsonFields fields(config, {{"vocab_size", 8193},
                                   {"blank_token_id", 8192},
                                   {"decoder_hidden_size", 640},
                                   {"num_decoder_layers", 2},
                                   {"hidden_act", "relu"},
                                   {"max_symbols_per_step", 10},
                                   {"durations", {0, 1, 2, 3, 4}}});
  model.head = HeadKind::kTransducer;
  model.decoder_width = fields.integer("decoder_hidden_size", 1, kMaxWidth);
  model.design = {
      .layers = fields.integer("num_decoder_layers", 1, 8),
      .full_embedding = true,
      .relu = fields.choice("hidden_act", {"relu", "tanh"}) == "relu",
      .moves = {.most_tokens_in_frame = fields.integer("max_symbols_per_step", 1, 100)}};
  if (with_durations) model.design.moves.durations = parse_durations(fields);
  return parse_blank(fields, "blank_token_id");
}

audio::MelOptions parse_front_end(const Json& json, int64_t bands) {
  const JsonFields fields(json, {{"feature_size", 80},
                                 {"sampling_rate", 16000},
                                 {"hop_length", 160},
                                 {"n_fft", 512},
                                 {"win_length", 400},
                                 {"preemphasis", 0.97}});
  fields.integer("feature_size", bands, bands);
  audio::MelOptions mel = read_framing(fields, "sampling_rate", "feature_size");
  mel.symmetric_window = true;
  mel.drop_last_frame = true;
  return mel;
}

// As in transformers, settings that are nested in the processor's file come before the older file.
audio::MelOptions read_front_end(const fs::path& folder, int64_t bands) {
  fs::path path = folder / "processor_config.json";
  Json json;
  if (fs::exists(path)) {
    const Json processor = io::read_json(path);
    const char* key =
        processor.contains("feature_extractor") ? "feature_extractor" : "audio_processor";
    if (processor.contains(key)) json = processor[key];
  }
  if (json.is_null()) {
    path = folder / "preprocessor_config.json";
    json = io::read_json(path);
  }
  return io::about_file(path, [&] { return parse_front_end(json, bands); });
}

Tokens parse_tokens(const Json& json, int64_t count) {
  const JsonFields tokenizer(json);
  const JsonFields model = tokenizer.section("model");
  std::vector<std::string> symbols(count);
  const auto put = [&](const Json& id, const Json& symbol) {
    model.require(id.is_number_unsigned() && symbol.is_string(), "vocab", "pieces and their ids");
    if (id.get<uint64_t>() < symbols.size()) symbols[id.get<size_t>()] = symbol;
  };
  // BPE maps pieces to ids; a unigram model lists pieces with their scores.
  size_t place = 0;
  for (const auto& [key, value] : model["vocab"].items()) {
    if (value.is_array() && !value.empty()) {
      put(place++, value[0]);
    } else {
      put(value, key);
    }
  }
  model.require(model["vocab"].size() <= symbols.size() + 1, "vocab",
                "no larger than the vocab_size of config.json");
  for (const Json& added : tokenizer["added_tokens"]) {
    put(JsonFields(added)["id"], JsonFields(added)["content"]);
  }
  for (size_t id = 0; id < symbols.size(); ++id) {
    if (symbols[id].empty()) throw std::runtime_error("no piece has the id " + std::to_string(id));
  }
  return {TokenKind::kPieces, std::move(symbols)};
}

}  // namespace

bool is_parakeet(const Json& config) {
  const Json type = JsonFields(config)["model_type"];
  return type.is_string() && type.get<std::string>().starts_with("parakeet");
}

ModelConfig read_parakeet_config(const fs::path& folder, const Json& config) {
  ModelConfig model{.normalization = Normalization::kBands, .context_seconds = 2};
  int64_t blank = 0;
  io::about_file(folder / io::kConfigFile, [&] {
    const std::string type =
        JsonFields(config).choice("model_type", {"parakeet_ctc", "parakeet_rnnt", "parakeet_tdt"});
    model.encoder = parse_encoder(JsonFields(config));
    blank = type == "parakeet_ctc"
                ? parse_blank(JsonFields(config, {{"vocab_size", 1025}, {"pad_token_id", 1024}}),
                              "pad_token_id")
                : parse_transducer(config, type == "parakeet_tdt", model);
  });
  model.mel = read_front_end(folder, model.encoder.bands);
  const fs::path path = folder / "tokenizer.json";
  const Json tokenizer = io::read_json(path);
  model.tokens = io::about_file(path, [&] { return parse_tokens(tokenizer, blank); });
  return model;
}

}  // namespace tutti::asr::internal
