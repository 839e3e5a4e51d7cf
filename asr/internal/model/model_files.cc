#include "tutti/asr/internal/model/model_files.h"

#include <algorithm>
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

constexpr io::Format kFormat{.type = "tutti_asr", .version = 1};
constexpr const char* kPiecesFile = "tokenizer.model";

// In the order of their enumerations.
using Names = std::vector<std::string>;
const Names kNormalizations = {"peak", "bands"};
const Names kSubsamplings = {"padded", "unpadded", "depthwise"};
const Names kHeads = {"ctc", "transducer"};

template <class Enum>
Enum chosen(const JsonFields& fields, const std::string& key, const Names& names) {
  return static_cast<Enum>(std::ranges::find(names, fields.choice(key, names)) - names.begin());
}

audio::MelOptions parse_mel(const JsonFields& features) {
  audio::MelOptions mel = read_framing(features, "sample_rate", "bands");
  mel.symmetric_window = features.boolean("symmetric_window");
  mel.drop_last_frame = features.boolean("drop_last_frame");
  return mel;
}

ModelConfig parse(const Json& json) {
  kFormat.check(json);
  const JsonFields all(json);
  const JsonFields features = all.section("features");
  const JsonFields encoder = all.section("encoder");
  const JsonFields head = all.section("head");
  const JsonFields tokens = all.section("tokens");
  const audio::MelOptions mel = parse_mel(features);
  const TokenKind kind =
      *parse_token_kind(tokens.choice("kind", {"characters", "words", "pieces"}));
  ModelConfig config{
      .mel = mel,
      .normalization = chosen<Normalization>(features, "normalization", kNormalizations),
      .encoder = {.bands = mel.n_mels,
                  .width = encoder.integer("width", 2, kMaxWidth),
                  .layers = encoder.integer("layers", 1, kMaxLayers),
                  .heads = encoder.integer("heads", 1, kMaxHeads),
                  .kernel_size = encoder.integer("kernel_size", 1, kMaxKernel),
                  .subsampling = chosen<Subsampling>(encoder, "subsampling", kSubsamplings),
                  .subsampling_channels = encoder.integer("subsampling_channels", 1, kMaxChannels),
                  .subsampling_factor = encoder.integer("subsampling_factor", 2, 16),
                  .feed_forward_width = encoder.integer("feed_forward_width", 0, 4 * kMaxWidth),
                  .scale_input = encoder.boolean("scale_input")},
      .head = chosen<HeadKind>(head, "type", kHeads),
      .tokens = Tokens(kind, tokens.strings("symbols", Tokens::kMaxSymbols)),
      .window_seconds = all.integer("window_seconds", 1, 120)};
  if (config.head == HeadKind::kTransducer)
    config.decoder_width = head.integer("width", 1, kMaxWidth);
  tokens.require(config.tokens.classes() > 1, "symbols", "a list that is not empty");
  check_sizes_agree(config.encoder);
  return config;
}

}  // namespace

Json to_json(const ModelConfig& config) {
  const audio::MelOptions& mel = config.mel;
  const ConformerOptions& encoder = config.encoder;
  Json json;
  json["features"] = {{"sample_rate", mel.sample_rate},
                      {"n_fft", mel.n_fft},
                      {"win_length", mel.win_length.value_or(mel.n_fft)},
                      {"hop_length", mel.hop_length},
                      {"bands", mel.n_mels},
                      {"preemphasis", mel.preemphasis},
                      {"symmetric_window", mel.symmetric_window},
                      {"drop_last_frame", mel.drop_last_frame},
                      {"normalization", kNormalizations[static_cast<int>(config.normalization)]}};
  json["encoder"] = {{"width", encoder.width},
                     {"layers", encoder.layers},
                     {"heads", encoder.heads},
                     {"kernel_size", encoder.kernel_size},
                     {"subsampling", kSubsamplings[static_cast<int>(encoder.subsampling)]},
                     {"subsampling_channels", encoder.subsampling_channels},
                     {"subsampling_factor", encoder.subsampling_factor},
                     {"feed_forward_width", encoder.feed_forward_width},
                     {"scale_input", encoder.scale_input}};
  json["head"] = {{"type", kHeads[static_cast<int>(config.head)]}};
  if (config.head == HeadKind::kTransducer) json["head"]["width"] = config.decoder_width;
  json["tokens"] = {{"kind", token_kind_name(config.tokens.kind())},
                    {"symbols", config.tokens.symbols()}};
  json["window_seconds"] = config.window_seconds;
  return json;
}

torch::nn::Module stored_part(const SpeechModel& model) {
  torch::nn::Module part;
  for (const auto& child : model->named_children()) {
    if (child.key() != "features") part.register_module(child.key(), child.value());
  }
  return part;
}

void save_model(const fs::path& folder, const ModelConfig& config, const SpeechModel& model) {
  if (const auto& pieces = config.tokens.model()) {
    io::write_file(folder / kPiecesFile, {pieces->bytes()});
  }
  io::save_model(folder, kFormat, to_json(config), io::state_of(stored_part(model)));
}

ModelFolder::ModelFolder(fs::path folder) : folder_(std::move(folder)) {
  if (fs::is_regular_file(folder_)) {
    throw std::runtime_error(folder_.string() + " is a file: give the model's folder");
  }
  const fs::path path = folder_ / io::kConfigFile;
  const Json json = io::read_json(path);
  parakeet_ = internal::is_parakeet(json);
  if (parakeet_) {
    config_ = read_parakeet_config(folder_, json);
    return;
  }
  config_ = io::about_file(path, [&] { return parse(json); });
  const fs::path pieces = folder_ / kPiecesFile;
  if (config_.tokens.kind() != TokenKind::kPieces || !fs::exists(pieces)) return;
  const std::string bytes = io::read_file(pieces, PieceModel::kMaxBytes);
  config_.tokens = io::about_file(pieces, [&] {
    Tokens tokens{PieceModel(bytes)};
    if (tokens.symbols() == config_.tokens.symbols()) return tokens;
    throw std::runtime_error("its pieces are not those of config.json");
  });
}

ParakeetWeights ModelFolder::parakeet_weights() const {
  const fs::path path = folder_ / io::kWeightsFile;
  const io::SafetensorsFile file(path);
  return io::about_file(path, [&] { return import_parakeet(file, config_); });
}

void ModelFolder::freeze_absent(SpeechModel& model) const {
  const auto parameters = model->named_parameters();
  for (const std::string& name : parakeet_weights().absent) parameters[name].requires_grad_(false);
}

void ModelFolder::save_like(const fs::path& folder, const SpeechModel& model) const {
  const c10::AutoGradMode no_grad(false);
  const io::NamedTensors ours = io::state_of(stored_part(model));
  io::NamedTensors theirs;
  for (const auto& [name, make] : parakeet_weights().theirs) theirs[name] = make(ours);
  io::write_safetensors(folder / io::kWeightsFile, theirs);
  for (const char* name :
       {"generation_config.json", "preprocessor_config.json", "processor_config.json",
        "special_tokens_map.json", "tokenizer.json", "tokenizer_config.json", "config.json"}) {
    if (fs::exists(folder_ / name))
      io::write_file(folder / name, {io::read_file(folder_ / name, int64_t{1} << 28)});
  }
}

StoredWeights ModelFolder::weights() const {
  const fs::path path = folder_ / io::kWeightsFile;
  if (parakeet_) return {path, parakeet_weights().ours};
  const io::SafetensorsFile file(path);
  LazyTensors tensors;
  for (const auto& item : file.outline()) {
    tensors[item.first] = [file, name = item.first] { return file.read(name); };
  }
  return {path, std::move(tensors)};
}

void ModelFolder::load(SpeechModel& model, bool with_head) const {
  const std::string prefix = with_head ? "" : "encoder.";
  io::NamedTensors state = io::state_of(stored_part(model));
  std::erase_if(state, [&](const auto& item) { return !item.first.starts_with(prefix); });
  weights().restore(prefix, state);
}

}  // namespace tutti::asr::internal
