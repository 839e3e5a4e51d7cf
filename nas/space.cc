#include "tutti/nas/space.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <cstddef>
#include <stdexcept>

namespace tutti::nas {

torch::nn::Sequential Space::network(const Choices& choices) const {
  torch::nn::Sequential network;
  for (const Layer& layer : layers(choices)) network->extend(*layer.make());
  return network;
}

std::string Space::genotype(const Choices& choices) const { return absl::StrJoin(choices, ","); }

void Space::check(const Choices& choices) const {
  const std::vector<int64_t> counts = options();
  if (choices.size() != counts.size()) {
    throw std::invalid_argument(absl::StrCat(
        "the space has ", counts.size(), " decisions, but there are ", choices.size(), " choices"));
  }
  for (size_t i = 0; i < counts.size(); ++i) {
    if (choices[i] >= 0 && choices[i] < counts[i]) continue;
    throw std::invalid_argument(
        absl::StrCat("choice ", i, " is ", choices[i], "; it must be from 0 to ", counts[i] - 1));
  }
}

int64_t multiply_adds(const std::vector<Layer>& layers) {
  int64_t sum = 0;
  for (const Layer& layer : layers) sum += layer.multiply_adds;
  return sum;
}

}  // namespace tutti::nas
