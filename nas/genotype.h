#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/nas/search_space.h"

// One architecture of the cell space, and its text forms. All functions are thread-safe.
namespace tutti::nas {

struct NodeInput {
  Op op = Op::kSkipConnect;
  // An earlier state: 0 and 1 are the cell's inputs, and node i is state i + 2.
  int64_t source = 0;

  bool operator==(const NodeInput&) const = default;
};

struct CellGenotype {
  // Two for each node, in order.
  std::vector<NodeInput> inputs;
  // The nodes that the cell outputs, as states.
  std::vector<int64_t> concat;

  int64_t nodes() const { return std::ssize(inputs) / 2; }
  bool operator==(const CellGenotype&) const = default;
};

struct Genotype {
  CellGenotype normal;
  CellGenotype reduce;

  // Throws std::invalid_argument, and names the input at fault.
  void check() const;
  bool operator==(const Genotype&) const = default;
};

// The cells that the DARTS paper found.
Genotype darts_v2();

// Two distinct sources for each node, and any operation but none, all equally likely.
Genotype random_genotype(const SearchSpace& space, uint64_t seed);

// The contents of genotype.json, and the line that DARTS prints.
std::string to_json_text(const Genotype& genotype);
std::string to_darts_text(const Genotype& genotype);

// Reads either form, or the last genotype in a DARTS log. Throws std::invalid_argument with the
// cause.
Genotype parse_genotype(std::string_view text);

// The same from a file of up to 16 MiB. Throws std::runtime_error with the path and the cause.
Genotype read_genotype(const std::filesystem::path& path);

}  // namespace tutti::nas
