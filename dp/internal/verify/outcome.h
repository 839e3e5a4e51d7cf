#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tutti/dp/internal/engine/step.h"

// Runs a user's function in one way for dp::verify, records all that it gives, and undoes it.
namespace tutti::dp::internal {

// The function with its arguments.
struct Subject {
  template <class Outcome>
  using Call =
      std::function<Flattened(const std::function<Outcome(Scatterer&, const ShardFunction&)>&)>;

  std::vector<Argument> arguments;
  Call<Results> apply;
  // Empty unless the function returns a loss.
  Call<Trained> backward;
};

// A result, a gradient or a buffer, on the host.
struct Observed {
  std::string name;
  at::Tensor tensor{};
  std::string text{};
  double tolerance = 0;
};

struct Outcome {
  std::vector<Observed> outputs;
  std::vector<Observed> gradients;
  std::vector<Observed> buffers;
  // Whether the first result needs a gradient.
  bool trains = false;
  // The results that have no batch axis and no marker.
  std::vector<std::string> unmarked;
};

enum class Path { kApply, kBackward };

// `whole_on` is the replica that gets the whole batch, or unset to split it.
Outcome observe(Engine& engine, const Subject& subject, Path path, std::optional<size_t> whole_on);

// The first difference of each kind, in words. Empty if there is none.
struct Differences {
  Differences(const Outcome& one, const Outcome& many);

  std::string text() const;
  explicit operator bool() const { return !text().empty(); }

  std::string output;
  std::string gradient;
  std::string buffer;
};

}  // namespace tutti::dp::internal
