#include "tutti/nas/search_space.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <stdexcept>

namespace tutti::nas {
namespace {

constexpr std::array<std::string_view, 8> kOpNames = {
    "none",         "max_pool_3x3", "avg_pool_3x3", "skip_connect",
    "sep_conv_3x3", "sep_conv_5x5", "dil_conv_3x3", "dil_conv_5x5"};

}  // namespace

std::vector<Op> all_ops() {
  std::vector<Op> ops;
  for (size_t i = 0; i < kOpNames.size(); ++i) ops.push_back(static_cast<Op>(i));
  return ops;
}

std::string_view op_name(Op op) { return kOpNames.at(static_cast<size_t>(op)); }

Op parse_op(std::string_view name) {
  const auto* found = std::ranges::find(kOpNames, name);
  if (found != kOpNames.end()) return static_cast<Op>(found - kOpNames.begin());
  throw std::invalid_argument(absl::StrCat("unknown operation '",
                                           absl::Utf8SafeCEscape(name.substr(0, 40)),
                                           "'; there are ", absl::StrJoin(kOpNames, ", ")));
}

void SearchSpace::check() const {
  if (nodes < 1 || nodes > kMostNodes) {
    throw std::invalid_argument(
        absl::StrCat("a cell must have 1 to ", kMostNodes, " nodes, not ", nodes));
  }
  for (const Op op : ops) {
    if (std::ranges::count(ops, op) > 1) {
      throw std::invalid_argument(absl::StrCat("the operation ", op_name(op), " is listed twice"));
    }
  }
  if (std::ranges::count(ops, Op::kNone) == std::ssize(ops)) {
    throw std::invalid_argument("the search space needs an operation other than none");
  }
}

}  // namespace tutti::nas
