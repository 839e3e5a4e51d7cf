#include "tutti/nas/internal/formats/darts_text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <stdexcept>
#include <string>

namespace tutti::nas::internal {
namespace {

// The little of Python's syntax that a genotype needs.
class PythonReader {
 public:
  PythonReader(std::string_view text, size_t start) : text_(text), rest_(text.substr(start)) {}

  [[noreturn]] void refuse(std::string_view why) const {
    const auto line = 1 + std::count(text_.begin(), text_.end() - rest_.size(), '\n');
    throw std::invalid_argument(
        absl::StrCat("line ", line, ": ", why, rest_.empty() ? ", but the text ends" : ""));
  }

  bool take(std::string_view token) {
    skip_space();
    return absl::ConsumePrefix(&rest_, token);
  }

  void expect(std::string_view token) {
    if (!take(token)) refuse(absl::StrCat("expected '", token, "'"));
  }

  std::string_view word() {
    skip_space();
    const auto* end = std::ranges::find_if_not(
        rest_, [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '-'; });
    const std::string_view found(rest_.begin(), end);
    rest_.remove_prefix(found.size());
    return found;
  }

  // Calls `item` for each item of a list or tuple.
  template <class Item>
  void sequence(const Item& item) {
    const char* close = take("[") ? "]" : take("(") ? ")" : nullptr;
    if (close == nullptr) refuse("expected a list");
    while (!take(close)) {
      item();
      if (!take(",")) return expect(close);
    }
  }

  int64_t number() {
    // NumPy 2 prints its integers so.
    const bool wrapped = take("np.int64(");
    int32_t value = 0;
    if (!absl::SimpleAtoi(word(), &value)) refuse("expected a state's number");
    if (wrapped) expect(")");
    return value;
  }

  NodeInput input() {
    const char* close = take("[") ? "]" : (expect("("), ")");
    take("u");
    take_quote();
    NodeInput input;
    const std::string_view name = word();
    take_quote();
    try {
      input.op = parse_op(name);
    } catch (const std::invalid_argument& error) {
      refuse(error.what());
    }
    expect(",");
    input.source = number();
    expect(close);
    return input;
  }

  std::vector<int64_t> states() {
    std::vector<int64_t> states;
    if (!take("range")) {
      sequence([&] { states.push_back(number()); });
      return states;
    }
    std::vector<int64_t> bounds;
    sequence([&] { bounds.push_back(number()); });
    if (bounds.size() != 2 || bounds[1] - bounds[0] > kMostNodes)
      refuse("expected a range of nodes, such as range(2, 6)");
    for (int64_t state = bounds[0]; state < bounds[1]; ++state) states.push_back(state);
    return states;
  }

 private:
  void take_quote() {
    // Word processors and chat programs curl them.
    for (const char* quote : {"'", "\"", "\u2018", "\u2019", "\u201c", "\u201d"}) {
      if (take(quote)) return;
    }
    refuse("expected an operation's name in quotes");
  }

  void skip_space() {
    while (true) {
      rest_ = absl::StripLeadingAsciiWhitespace(rest_);
      if (rest_.starts_with('#')) {
        rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
      } else if (!absl::ConsumePrefix(&rest_, "\u00a0")) {
        return;
      }
    }
  }

  std::string_view text_;
  std::string_view rest_;
};

// Where the last genotype starts that is not commented out.
size_t find_last(std::string_view text) {
  constexpr std::string_view kStart = "Genotype(";
  for (size_t start = text.rfind(kStart); start != std::string_view::npos;) {
    const size_t line = text.rfind('\n', start) + 1;
    const size_t comment = text.substr(line, start - line).find('#');
    if (comment == std::string_view::npos) return start;
    start = text.substr(0, line + comment).rfind(kStart);
  }
  return std::string_view::npos;
}

}  // namespace

Genotype parse_darts_text(std::string_view text) {
  const size_t start = find_last(text);
  if (start == std::string_view::npos) {
    throw std::invalid_argument(
        "it is neither a genotype.json nor a Genotype(normal=[...], ...) of DARTS");
  }
  PythonReader reader(text, start);
  reader.expect("Genotype");
  constexpr std::array<std::string_view, 4> kFields = {"normal", "normal_concat", "reduce",
                                                       "reduce_concat"};
  std::array<bool, 4> seen{};
  Genotype genotype;
  reader.sequence([&] {
    const size_t field = std::ranges::find(kFields, reader.word()) - kFields.begin();
    if (field == kFields.size() || seen[field])
      reader.refuse("expected normal, normal_concat, reduce and reduce_concat, once each");
    seen[field] = true;
    reader.expect("=");
    CellGenotype& cell = field < 2 ? genotype.normal : genotype.reduce;
    if (field % 2 == 1) {
      cell.concat = reader.states();
    } else {
      reader.sequence([&] { cell.inputs.push_back(reader.input()); });
    }
  });
  for (size_t field = 0; field < kFields.size(); ++field) {
    if (!seen[field]) throw std::invalid_argument(absl::StrCat(kFields[field], " is missing"));
  }
  return genotype;
}

}  // namespace tutti::nas::internal
