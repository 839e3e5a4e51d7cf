#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tutti/asr/internal/corpus/utterance.h"

// What a table's columns and a JSON object's fields may be called, and what they mean. Errors are
// std::runtime_error.
namespace tutti::asr::internal {

// Which of the names holds what, counted from 0.
struct Fields {
  explicit Fields(std::vector<std::string> written = {});

  // Throws if the times could be misread.
  void check_times() const;

  std::vector<std::string> names;
  std::optional<size_t> audio, text, channel, start, end, duration;
  // A start or an end that is there only in another unit than seconds.
  std::optional<size_t> foreign_time;
};

// A field as a table would hold it, which is empty if it has no value; and its name for messages.
struct Cell {
  std::string value;
  std::string name;
};

// There must be fields for the audio and the text. It asks only for the cells that it uses.
Utterance parse_clip(const Fields& fields, const std::function<Cell(size_t)>& cell,
                     const std::vector<std::filesystem::path>& folders, const Origin& origin);

}  // namespace tutti::asr::internal
