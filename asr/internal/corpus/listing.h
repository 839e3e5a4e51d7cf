#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/asr/internal/corpus/utterance.h"

// What the corpus formats share. Errors are std::runtime_error.
namespace tutti::asr::internal {

// One of a corpus's text files, of up to 1 GiB, in UTF-8 or with a byte order mark in UTF-16. It
// may be gzipped.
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

// Where the relative paths of a list in `folder` may start: there, in its subfolder `inner`, in the
// three folders above it, and in the working folder.
std::vector<std::filesystem::path> search_folders(const std::filesystem::path& folder,
                                                  std::string_view inner = "");

// The file in the one of `folders` that has it, with backslashes read as slashes if need be;
// failing that, its path in the first. Throws if they have two different files of that name.
std::string locate(std::string_view written, const std::vector<std::filesystem::path>& folders);

// normalize_nfc(), but it refuses a text of over 64 KiB or that is not UTF-8.
std::string transcript(std::string_view text);

// A number from 0, with a decimal point or comma. `name` is for the message.
double parse_seconds(std::string_view text, std::string_view name);

// A number from 0, or A, B, left or right. Nothing for the mix of all channels: "average", or a
// value that stands for a missing one. `name` is for the message.
std::optional<int64_t> parse_channel(std::string_view text, std::string_view name);

// Sets the duration from an end time, which must follow the offset.
void end_at(double seconds, Utterance& utterance);

// For a message: in quotes, and cut if it is long.
std::string quote(std::string_view text);

}  // namespace tutti::asr::internal
