#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace sentencepiece {
class SentencePieceProcessor;
}

namespace tutti::asr::internal {

// A SentencePiece model. Thread-safe. Failures throw std::runtime_error.
class PieceModel {
 public:
  static constexpr int64_t kMaxBytes = 16 << 20;

  // From a model file's contents.
  explicit PieceModel(std::string bytes);

  // Byte-pair encoding with up to `size` pieces. The same texts give the same model.
  static PieceModel learn(const std::vector<std::string>& texts, int64_t size);

  const std::string& bytes() const { return bytes_; }
  std::vector<std::string> pieces() const;
  std::vector<int64_t> encode(std::string_view text) const;
  int64_t unknown() const;

 private:
  std::string bytes_;
  std::shared_ptr<sentencepiece::SentencePieceProcessor> processor_;
};

}  // namespace tutti::asr::internal
