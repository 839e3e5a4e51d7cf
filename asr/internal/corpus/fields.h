#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/asr/internal/corpus/utterance.h"

// What a table's columns and a JSON object's fields may be called, and what they mean. Errors are
// std::runtime_error.
namespace tutti::asr::internal {

// Which of the names holds what, counted from 0.
struct Fields {
  // A time or a channel that is `blank` in this clip gives way to one of another name.
  explicit Fields(std::vector<std::string> written = {}, std::vector<bool> blank = {});

  // Throws if the times could be misread.
  void check_times() const;

  std::vector<std::string> names;
  std::vector<bool> blanks;
  std::optional<size_t> audio, text, channel, start, end, duration;
  // A start or an end that is there only in another unit than seconds.
  std::optional<size_t> foreign_time;
  // Whether there is a field for the start, even a blank one.
  bool names_start = false;
  // Whether the start is named offset, which is always a place in the clip's own file.
  bool has_offset = false;
};

// Whether a cell is empty, or the NaN that pandas writes for that.
bool is_blank(std::string_view cell);

// A field as a table would hold it, and its name for messages.
struct Cell {
  std::string value;
  std::string name;
};

// There must be fields for the audio and the text. It asks only for the cells that it uses.
Utterance parse_clip(const Fields& fields, const std::function<Cell(size_t)>& cell,
                     const std::vector<std::filesystem::path>& folders, const Origin& origin);

}  // namespace tutti::asr::internal
