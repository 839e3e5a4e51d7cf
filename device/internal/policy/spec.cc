#include "tutti/device/internal/policy/spec.h"

#include <limits>
#include <optional>
#include <stdexcept>

#include "tutti/internal/base/text.h"

namespace tutti::device::internal {
namespace {

constexpr const char* kForms =
    "use auto, none, or a list of cpu, cuda, cuda:N, cuda:all and sim:N, such as cuda:0,cuda:2 or "
    "4xcpu";

std::string quoted(std::string_view text) {
  constexpr size_t kLongest = 60;
  constexpr std::string_view kSpecial = "\n\r\t\"'\\";
  std::string result = "\"";
  for (const unsigned char c : text.substr(0, kLongest)) {
    if (const size_t i = kSpecial.find(c); i != std::string_view::npos) {
      result += {'\\', "nrt\"'\\"[i]};
    } else if (c < ' ' || c == 127) {
      result += '\\';
      for (const int shift : {6, 3, 0}) result += static_cast<char>('0' + (c >> shift) % 8);
    } else {
      result += static_cast<char>(c);
    }
  }
  return result + (text.size() > kLongest ? "...\"" : "\"");
}

// Digits only. A number too large for an int comes back as the largest.
std::optional<int> natural_number(std::string_view text) {
  if (text.empty() || text.find_first_not_of("0123456789") != std::string_view::npos)
    return std::nullopt;
  return base_internal::parse_int(text).value_or(std::numeric_limits<int>::max());
}

Entry::Kind parse_kind(std::string_view spec, std::string_view name, std::string_view text) {
  if (name == "cpu") return Entry::Kind::kCpu;
  if (name == "cuda") return Entry::Kind::kCuda;
  if (name == "sim") return Entry::Kind::kSim;
  if (name == "auto" || name == "none") refuse(spec, std::string(name) + " must stand alone");
  refuse(spec, "unknown device " + quoted(text) + "; " + kForms);
}

Entry parse_entry(std::string_view spec, std::string_view text) {
  if (text.empty()) refuse(spec, std::string("an entry is empty; ") + kForms);
  Entry entry;
  std::string_view device = text;
  if (const size_t x = text.find('x'); x != std::string_view::npos) {
    if (const auto repeats = natural_number(base_internal::strip(text.substr(0, x)))) {
      if (*repeats == 0) refuse(spec, "the count in " + quoted(text) + " must be at least 1");
      entry.repeats = *repeats;
      device = base_internal::strip(text.substr(x + 1));
    }
  }
  const size_t colon = device.find(':');
  entry.kind = parse_kind(spec, device.substr(0, colon), text);
  if (colon == std::string_view::npos) return entry;

  const std::string_view index = device.substr(colon + 1);
  const std::optional<int> number = natural_number(index);
  if (entry.kind == Entry::Kind::kCpu) {
    if (number != 0) refuse(spec, "there is one CPU device; for several replicas on it, use 4xcpu");
  } else if (number) {
    entry.index = *number;
  } else if (index == "all") {
    entry.index = Entry::kAll;
  } else {
    refuse(spec, "the index in " + quoted(text) + " must be a number from 0, or all");
  }
  return entry;
}

}  // namespace

std::vector<Entry> parse_spec(std::string_view spec) {
  std::string text(base_internal::strip(spec));
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  if (text.empty()) refuse(spec, std::string("the spec is empty; ") + kForms);
  if (text == "auto") return {{.kind = Entry::Kind::kAuto}};
  if (text == "none") return {{.kind = Entry::Kind::kNone}};

  std::vector<Entry> entries;
  size_t replicas = 0;
  for (const std::string_view part : base_internal::split(text, ',')) {
    entries.push_back(parse_entry(spec, base_internal::strip(part)));
    replicas += entries.back().repeats;
    check_replica_count(spec, replicas);
  }
  return entries;
}

void refuse(std::string_view spec, const std::string& why) {
  throw std::invalid_argument("cannot use the devices " + quoted(spec) + ": " + why);
}

void check_replica_count(std::string_view spec, size_t replicas) {
  if (replicas > kMaxReplicas) {
    refuse(spec, "the limit is " + std::to_string(kMaxReplicas) + " replicas");
  }
}

}  // namespace tutti::device::internal
