#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/asr/internal/corpus/utterance.h"

// What the corpus formats share. Errors are std::runtime_error.
namespace tutti::asr::internal {

// One of a corpus's text files, of up to 1 GiB, in UTF-8 or with a byte order mark in UTF-16.
class Listing {
 public:
  explicit Listing(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  // With "\n" for every kind of line ending, and no byte order marks.
  const std::string& text() const { return text_; }
  Origin origin(int64_t line) const { return {name_, line}; }

  // Calls `parse` for each line that is not blank, trimmed. What it throws goes to `bad`.
  void for_each_line(BadLines& bad,
                     const std::function<void(std::string_view, const Origin&)>& parse) const;

 private:
  std::filesystem::path path_;
  std::shared_ptr<const std::string> name_;
  std::string text_;
};

// False also where it cannot tell.
bool is_present(const std::filesystem::path& path);

// The first place among `folders` that has the file, with backslashes read as slashes if need be;
// failing that, its path in the first.
std::string locate(std::string_view written, const std::vector<std::filesystem::path>& folders);

// normalize_nfc(), but it refuses a text of over 64 KiB or that is not UTF-8.
std::string transcript(std::string_view text);

// A number from 0, with a decimal point or comma. `name` is for the message.
double parse_seconds(std::string_view text, std::string_view name);

// Sets the duration from an end time, which must follow the offset.
void end_at(double seconds, Utterance& utterance);

// For a message: in quotes, and cut if it is long.
std::string quote(std::string_view text);

}  // namespace tutti::asr::internal
