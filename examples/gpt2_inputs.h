#pragma once

// Reads and checks what gpt2.cc is given: a model's config.json, and token ids.

#include <torch/types.h>

#include <charconv>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "tutti/examples/flags.h"

struct Config {
  int64_t vocabulary, positions, width, layers, heads;
  double epsilon, embedding_dropout, attention_dropout, residual_dropout;
};

inline Config read_config(const std::filesystem::path& path, bool dropout) try {
  std::ifstream file(path);
  check(file.is_open(), "cannot open it");
  const Json json = Json::parse(file);
  const Json fixed = {{"model_type", "gpt2"},
                      {"activation_function", "gelu_new"},
                      {"tie_word_embeddings", true},
                      {"scale_attn_weights", true},
                      {"scale_attn_by_inverse_layer_idx", false}};
  for (const auto& [key, value] : fixed.items())
    check(json.value(key, value) == value, key, " must be ", value.dump());
  const auto size = [&](const char* key) {
    check(json.at(key).is_number_unsigned() && json[key] > 0, key, " must be a positive integer");
    return json[key].get<int64_t>();
  };
  const auto number = [&](const char* key, double otherwise) {
    check(!json.contains(key) || json[key].is_number(), key, " must be a number");
    return json.value(key, otherwise);
  };
  const auto rate = [&](const char* key) { return dropout ? number(key, 0.1) : 0; };
  check(size("n_embd") % size("n_head") == 0, "n_head must divide n_embd");
  return {size("vocab_size"), size("n_positions"), size("n_embd"),
          size("n_layer"),    size("n_head"),      number("layer_norm_epsilon", 1e-5),
          rate("embd_pdrop"), rate("attn_pdrop"),  rate("resid_pdrop")};
} catch (const std::exception& error) {
  throw std::runtime_error(path.string() + ": " + error.what());
}

inline torch::Tensor read_tokens(const std::filesystem::path& path, int64_t vocabulary) {
  std::ifstream file(path);
  check(file.is_open(), "cannot open ", path.string());
  std::vector<int64_t> ids;
  for (std::string word; file >> word;) {
    if (word.starts_with("\xEF\xBB\xBF") && word.erase(0, 3).empty()) continue;
    int64_t& id = ids.emplace_back(-1);
    check(std::from_chars(word.data(), &word[word.size()], id).ptr == &word[word.size()] &&
              id >= 0 && id < vocabulary,
          path.string(), ": word ", ids.size(), " is no token id from 0 to ", vocabulary - 1,
          ". Give plain UTF-8 text with white space between the ids");
  }
  return torch::tensor(ids, torch::kLong);
}

// Tells one starting point from another, on any device.
inline std::string describe_model(const Config& c, const std::vector<torch::Tensor>& weights) {
  uint32_t checksum = 0;
  for (const torch::Tensor& weight : weights)
    checksum = 31 * checksum + weight.detach().view(torch::kInt).sum(torch::kInt).item<int32_t>();
  return Json{c.vocabulary,
              c.positions,
              c.width,
              c.layers,
              c.heads,
              c.epsilon,
              c.embedding_dropout,
              c.attention_dropout,
              c.residual_dropout}
             .dump() +
         (weights.empty() ? " with random weights" : " with checksum " + std::to_string(checksum));
}

// Nothing may be there, and OUT's own files must not come there either.
inline void check_new_file(const std::filesystem::path& path) {
  const std::string name = path.filename();
  check(path.empty() || (path.extension() == ".safetensors" && !std::filesystem::exists(path) &&
                         !name.starts_with("model") && !name.starts_with("checkpoint-")),
        "--logits must name a new file, such as logits.safetensors, not ", path.string());
}

inline Json default_flags() {
  return {{"steps", 100U},     {"batch_size", 8U}, {"length", 128U},     {"learning_rate", 5e-5},
          {"dropout", true},   {"shuffle", true},  {"pretrained", true}, {"bf16", false},
          {"devices", "auto"}, {"shards", 0U},     {"save_every", 100U}, {"prefix", "transformer."},
          {"logits", ""}};
}
