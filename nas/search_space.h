#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

// The cell space of DARTS (Liu et al. 2019). A cell's states are its two inputs, 0 and 1, and then
// its nodes. Every node has an edge from each earlier state; edges are ordered by target and then
// by source. All functions are thread-safe.
namespace tutti::nas {

enum class Op {
  kNone,
  kMaxPool3x3,
  kAvgPool3x3,
  kSkipConnect,
  kSepConv3x3,
  kSepConv5x5,
  kDilConv3x3,
  kDilConv5x5,
};

// The eight, in that order.
std::vector<Op> all_ops();

// DARTS's names, such as "sep_conv_3x3". Parsing throws std::invalid_argument for any other.
std::string_view op_name(Op op);
Op parse_op(std::string_view name);

inline constexpr int64_t kMostNodes = 16;

struct SearchSpace {
  int64_t nodes = 4;
  // The candidates on every edge.
  std::vector<Op> ops = all_ops();

  // The edge from state 0 to a node, counted from 0.
  static int64_t first_edge(int64_t node) { return node * (node + 3) / 2; }
  int64_t edges() const { return first_edge(nodes); }

  // Throws std::invalid_argument unless there are 1 to kMostNodes nodes, and distinct operations of
  // which one does something.
  void check() const;
};

}  // namespace tutti::nas
