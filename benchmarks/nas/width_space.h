#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "tutti/nas/space.h"

namespace tutti::benchmarks {

// The MobileNet of Channel-Bench-Macro (Su et al.), for CIFAR-10. Each of seven widths is one to
// four quarters of its greatest. It uses only what any user has.
class WidthSpace : public nas::Space {
 public:
  std::vector<int64_t> options() const override;
  std::vector<nas::Layer> layers(const nas::Choices& choices) const override;
  std::shared_ptr<nas::SharedWeights> supernet() const override;
  // The table's seven digits, from 1 to 4.
  std::string genotype(const nas::Choices& choices) const override;
};

}  // namespace tutti::benchmarks
