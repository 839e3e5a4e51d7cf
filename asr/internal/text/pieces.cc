#include "tutti/asr/internal/text/pieces.h"

#include <sentencepiece_processor.h>
#include <sentencepiece_trainer.h>

#include <stdexcept>
#include <unordered_map>
#include <utility>

namespace tutti::asr::internal {

PieceModel::PieceModel(std::string bytes)
    : bytes_(std::move(bytes)),
      processor_(std::make_shared<sentencepiece::SentencePieceProcessor>()) {
  if (!processor_->LoadFromSerializedProto(bytes_).ok()) {
    throw std::runtime_error("not a SentencePiece model");
  }
}

PieceModel PieceModel::learn(const std::vector<std::string>& texts, int64_t size) {
  const std::unordered_map<std::string, std::string> options = {
      {"model_type", "bpe"},
      {"vocab_size", std::to_string(size)},
      {"hard_vocab_limit", "false"},
      {"character_coverage", "1"},
      {"normalization_rule_name", "identity"},
      {"max_sentence_length", "65536"},
      {"bos_id", "-1"},
      {"eos_id", "-1"},
      {"num_threads", "1"},
      {"minloglevel", "2"}};
  std::string bytes;
  const auto status = sentencepiece::SentencePieceTrainer::Train(options, texts, &bytes);
  if (!status.ok()) {
    const std::string_view reason = status.message();
    throw std::runtime_error(
        "cannot learn " + std::to_string(size) + " pieces: " +
        (reason.find("required_chars") == std::string_view::npos
             ? std::string(reason)
             : "the texts have more characters than that, so raise --vocab_size"));
  }
  return PieceModel(std::move(bytes));
}

std::vector<std::string> PieceModel::pieces() const {
  std::vector<std::string> all;
  for (int id = 0; id < processor_->GetPieceSize(); ++id) all.push_back(processor_->IdToPiece(id));
  return all;
}

std::vector<int64_t> PieceModel::encode(std::string_view text) const {
  const std::vector<int> ids = processor_->EncodeAsIds(text);
  return {ids.begin(), ids.end()};
}

int64_t PieceModel::unknown() const { return processor_->unk_id(); }

}  // namespace tutti::asr::internal
