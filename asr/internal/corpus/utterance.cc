#include "tutti/asr/internal/corpus/utterance.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <cmath>
#include <stdexcept>
#include <vector>

#include "tutti/internal/io/escape.h"

namespace tutti::asr::internal {
namespace {

constexpr int64_t kMostLines = 1000;
constexpr int kExplainedLines = 10;

}  // namespace

std::string Utterance::advice_on_times() const {
  return may_be_cut_already
             ? "; if start and end only tell where the file was cut from, rename those fields"
             : "";
}

void Utterance::check_end(double seconds) const {
  // Times are often rounded, and codecs add some samples.
  constexpr double kSlack = 0.1;
  const double whole = offset_seconds + seconds;
  if (may_be_cut_already && duration_seconds > seconds + kSlack &&
      std::abs(*duration_seconds - whole) <= kSlack) {
    throw std::runtime_error(
        absl::StrCat("is ", whole, " s long, like the whole clip from ", offset_seconds, " s to ",
                     offset_seconds + *duration_seconds, " s", advice_on_times()));
  }
  if (!has_end || *duration_seconds <= seconds + 1) return;
  throw std::runtime_error(absl::StrCat("ends at ", whole, " s, but the clip at ",
                                        offset_seconds + *duration_seconds,
                                        " s: times must be in seconds", advice_on_times()));
}

void Utterance::check_unchanged() const {
  if (fingerprint) fingerprint->check(audio);
}

void BadLines::add(const Origin& origin, std::string_view reason) {
  auto& faults = by_file_[io::escape_controls(*origin.file)];
  if (faults.emplace(origin.line, io::escape_controls(reason)).second) ++count_;
  if (count_ > kMostLines) throw std::runtime_error(report() + "\n  The rest was not checked.");
}

void BadLines::refuse() const {
  if (count_ > 0) throw std::runtime_error(report());
}

std::string BadLines::report() const {
  std::vector<std::string> lines;
  int explained = 0;
  for (const auto& [file, faults] : by_file_) {
    auto fault = faults.begin();
    if (faults.size() == 1) {
      lines.push_back(absl::StrCat(file, ", line ", fault->first,
                                   explained++ < kExplainedLines ? ": " + fault->second : ""));
      continue;
    }
    lines.push_back(absl::StrCat(file, " has ", faults.size(), " bad lines:"));
    for (; explained < kExplainedLines && fault != faults.end(); ++explained, ++fault) {
      lines.push_back(absl::StrCat("line ", fault->first, ": ", fault->second));
    }
    std::vector<std::string> runs;
    while (fault != faults.end()) {
      const int64_t first = fault->first;
      int64_t last = first;
      for (++fault; fault != faults.end() && fault->first == last + 1; ++fault) ++last;
      runs.push_back(first == last ? absl::StrCat(first) : absl::StrCat(first, "-", last));
    }
    if (!runs.empty()) lines.push_back("and lines " + absl::StrJoin(runs, ", "));
  }
  return absl::StrJoin(lines, "\n  ");
}

}  // namespace tutti::asr::internal
