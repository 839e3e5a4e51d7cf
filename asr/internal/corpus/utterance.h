#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "tutti/asr/internal/corpus/fingerprint.h"

// What every corpus reader returns. Each clip remembers the line that listed it, so that an error
// found much later can still name that line.
namespace tutti::asr::internal {

// A line of one of a corpus's files.
struct Origin {
  std::shared_ptr<const std::string> file = nullptr;
  int64_t line = 0;

  std::string name() const { return *file + ", line " + std::to_string(line); }
};

// A clip as a corpus lists it.
struct Utterance {
  // A path. As a string it takes a fraction of the memory.
  std::string audio;
  std::string text = {};
  double offset_seconds = 0;
  // Absent for a clip that runs to the end of its file.
  std::optional<double> duration_seconds = std::nullopt;
  Origin origin = {};
  // Whether the corpus gave the clip's end, and not just a duration, which may be wrong.
  bool has_end = false;
  // Set by measure_clips, and shared by the clips of one file.
  std::shared_ptr<Fingerprint> fingerprint = nullptr;
  // Counted from 0. Absent for the mix of all.
  std::optional<int64_t> channel = std::nullopt;
  // Counted from 0. Absent for the file's default.
  std::optional<int64_t> track = std::nullopt;
  // Whether the times have names that corpora also use to tell where a file was cut from.
  bool may_be_cut_already = false;

  // Ends a message about times that do not fit the file. It may be empty.
  std::string advice_on_times() const;

  // Throws std::runtime_error if that end lies so far past the `seconds` of audio that it has that
  // the times must be in another unit, or if the file is the clip already.
  void check_end(double seconds) const;

  // Throws std::runtime_error if the file has changed since the clip was measured. Call it after
  // reading, so that a change during the read counts too.
  void check_unchanged() const;
};

// Collects what is wrong with a corpus, so that one run tells it all. Not thread-safe.
class BadLines {
 public:
  // Throws as refuse() does once there are over a thousand.
  void add(const Origin& origin, std::string_view reason);

  // Unless there are none, throws std::runtime_error with every line's number and the first ten
  // reasons.
  void refuse() const;

 private:
  std::string report() const;

  std::map<std::string, std::map<int64_t, std::string>> by_file_;
  int64_t count_ = 0;
};

}  // namespace tutti::asr::internal
