#include "tutti/train/internal/python/formula.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <utility>

#include "tutti/internal/base/require.h"

namespace tutti::train::internal {

class Formula::Parser {
 public:
  Parser(std::string_view text, const Lookup& lookup, std::vector<Term>& terms)
      : text_(text), rest_(text), lookup_(lookup), terms_(terms) {
    expression(0);
    check(rest_.empty());
  }

 private:
  static constexpr int kNot = 3, kNegation = 10, kPower = 11, kMostDepth = 100;

  void check(bool holds) const {
    base_internal::require(holds, "Tutti cannot read its condition on sizes, ",
                           text_.substr(0, 200), ". Export it with fewer dynamic axes");
  }

  bool take(std::string_view word) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  std::string_view take_until(size_t end) {
    const std::string_view word = rest_.substr(0, end);
    rest_.remove_prefix(word.size());
    return word;
  }

  std::string_view take_name(bool with_dots) {
    const auto* end = std::ranges::find_if_not(rest_, [&](unsigned char c) {
      return std::isalnum(c) != 0 || c == '_' || (with_dots && c == '.');
    });
    return take_until(end - rest_.begin());
  }

  // A quoted text or a number.
  std::string_view take_key() {
    if (!take("'")) return take_name(/*with_dots=*/false);
    const std::string_view key = take_until(rest_.find('\''));
    check(take("'"));
    return key;
  }

  void emit(std::string_view name, size_t operands) {
    terms_.push_back({.function = find_arithmetic(name, operands), .operands = operands});
    check(terms_.back().function != nullptr);
  }

  // Reads operators that bind more tightly than `floor`.
  void expression(int floor) {
    // A sign comes before those that it starts with.
    constexpr std::array<std::pair<std::string_view, int>, 19> kSigns = {{{"or", 1},
                                                                          {"and", 2},
                                                                          {"<<", 7},
                                                                          {">>", 7},
                                                                          {"==", 4},
                                                                          {"!=", 4},
                                                                          {"<=", 4},
                                                                          {">=", 4},
                                                                          {"<", 4},
                                                                          {">", 4},
                                                                          {"|", 5},
                                                                          {"&", 6},
                                                                          {"+", 8},
                                                                          {"-", 8},
                                                                          {"**", kPower},
                                                                          {"*", 9},
                                                                          {"//", 9},
                                                                          {"/", 9},
                                                                          {"%", 9}}};
    check(++depth_ < kMostDepth);
    operand();
    while (true) {
      take("");
      const auto* sign = std::ranges::find_if(
          kSigns, [&](const auto& each) { return rest_.starts_with(each.first); });
      if (sign == kSigns.end() || sign->second <= floor) break;
      take(sign->first);
      expression(sign->second == kPower ? kNegation : sign->second);
      emit(sign->first, 2);
    }
    --depth_;
  }

  void operand() {
    if (take("(")) {
      expression(0);
      check(take(")"));
    } else if (take("-")) {
      expression(kNegation);
      emit("-", 1);
    } else if (take("not ")) {
      expression(kNot);
      emit("not", 1);
    } else if (take("Symbol(")) {
      terms_.push_back({.variable = lookup_(std::string(take_key()))});
      take_until(rest_.find(')'));
      check(take(")"));
    } else if (rest_.starts_with("L[")) {
      path();
    } else if (!rest_.empty() && std::isdigit(static_cast<unsigned char>(rest_[0])) != 0) {
      number();
    } else {
      call(take_name(/*with_dots=*/true));
    }
  }

  void path() {
    take("L[");
    std::string name(take_key());
    check(take("]"));
    while (true) {
      if (take("[")) {
        name.append(".").append(take_key());
        check(take("]"));
      } else if (take(".")) {
        name.append(".").append(take_name(/*with_dots=*/false));
        take("()");
      } else {
        break;
      }
    }
    terms_.push_back({.variable = lookup_(name)});
  }

  void number() {
    int64_t whole = 0;
    double real = 0;
    const auto as_whole = std::from_chars(rest_.data(), rest_.data() + rest_.size(), whole);
    const auto as_real = std::from_chars(rest_.data(), rest_.data() + rest_.size(), real);
    const bool is_whole = as_whole.ptr == as_real.ptr && as_whole.ec == std::errc();
    terms_.push_back({.constant = is_whole ? c10::Scalar(whole) : c10::Scalar(real)});
    take_until(as_real.ptr - rest_.data());
  }

  void call(std::string_view name) {
    if (name == "True" || name == "False") return terms_.push_back({.constant = name == "True"});
    check(take("("));
    size_t count = 0;
    do {
      expression(0);
      ++count;
    } while (take(","));
    check(take(")"));
    emit(name, count);
  }

  std::string_view text_, rest_;
  const Lookup& lookup_;
  std::vector<Term>& terms_;
  int depth_ = 0;
};

Formula::Formula(std::string_view text, const Lookup& lookup) {
  const Parser parser(text, lookup, terms_);
}

c10::Scalar Formula::evaluate(std::span<const int64_t> variables) const {
  std::vector<c10::Scalar> stack;
  for (const Term& term : terms_) {
    c10::Scalar value = term.variable ? variables[*term.variable] : term.constant;
    if (term.function != nullptr) value = term.function(std::span(stack).last(term.operands));
    stack.resize(stack.size() - term.operands);
    stack.push_back(value);
  }
  return stack.back();
}

std::vector<size_t> Formula::variables() const {
  std::vector<size_t> found;
  for (const Term& term : terms_) {
    if (term.variable) found.push_back(*term.variable);
  }
  return found;
}

}  // namespace tutti::train::internal
