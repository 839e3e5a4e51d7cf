#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "tutti/nas/genotype.h"
#include "tutti/nas/shape.h"
#include "tutti/nas/space.h"
#include "tutti/nas/supernet.h"

// DARTS's cells as a Space. Bad options, genotypes or choices throw std::invalid_argument.
namespace tutti::nas {

struct CellSpaceOptions {
  SupernetOptions supernet = {};
  // The network whose cost counts. It is usually deeper and wider than the supernet.
  Shape network = {};
  int64_t height = 32;
  int64_t width = 32;
};

// Each node is one decision, the normal cell's first. An option is two distinct sources, with an
// operation for each.
class CellSpace : public Space {
 public:
  explicit CellSpace(CellSpaceOptions options = {});

  std::vector<int64_t> options() const override;
  std::vector<Layer> layers(const Choices& choices) const override;
  std::shared_ptr<SharedWeights> supernet() const override;
  torch::nn::Sequential network(const Choices& choices) const override;
  // The line that DARTS prints.
  std::string genotype(const Choices& choices) const override;

  const SupernetOptions& supernet_options() const { return options_.supernet; }

  Genotype cells(const Choices& choices) const;
  // The inverse. Each node's first source must be below its second.
  Choices choices(const Genotype& genotype) const;

 private:
  CellSpaceOptions options_;
  // Without none.
  std::vector<Op> ops_;
};

// The layers of any genotype's network, without an auxiliary head, for images of that size.
std::vector<Layer> layers_of(const Genotype& genotype, const Shape& shape, int64_t height,
                             int64_t width);

}  // namespace tutti::nas
