#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tutti/dp/transfer/split.h"

// The choices that make up one case of the property test. Every rank draws the same case, which
// holds the parts of all ranks.
namespace tutti::testing::property {

enum class Way { kBackward, kAccumulate, kApply, kEvaluate };

// Where a tensor without a batch axis comes from.
enum class Source { kConstant, kLeaf, kComputed, kComputedWithParameter };

// Whether the first network has a BatchNorm in TorchScript. A warm one has run outside any wrapper.
enum class Script { kNone, kCold, kWarm };

// A second network, which the first one's output passes through.
struct Second {
  enum class Home {
    kRegistered,
    // A DataParallel of its own, whose forward() the function calls.
    kNested,
    // A DataParallel of its own, whose forward() is called on the result of apply().
    kChained,
  };
  enum class Role { kTrainable, kFrozen, kDetached };

  Home home = Home::kRegistered;
  Role role = Role::kTrainable;
  int calls = 1;
  bool training = true;
};

struct RankPart {
  // For each replica, an index into a placement with as many entries.
  std::vector<size_t> devices;
  // The rows that the rank passes, unless it must pass whole shards.
  int64_t begin = 0;
  int64_t end = 0;
  dp::Split split;
};

struct Case {
  uint64_t seed = 0;
  Way way = Way::kBackward;
  // More than one only in a window, which then gets the batch that often.
  int passes = 1;
  bool same_batch = false;
  bool training = true;
  bool checkpoints = false;
  bool has_old_gradients = false;
  bool input_needs_gradient = true;
  // A gradient penalty: after apply(), or else inside the function.
  bool penalty = false;
  // A second dp::Loss term, with a count of its own.
  bool two_terms = false;
  // The function returns no result with rows, so a rank without any does not call it.
  bool totals_only = false;
  bool shard_gradients = false;
  // A hook that is not linear changes the gradient of the first network's output.
  bool hook = false;
  Script script = Script::kNone;
  int64_t bucket_bytes = 1;
  int64_t shards = 0;
  int64_t micro_batch_rows = 0;
  std::vector<Source> shared;
  std::optional<Source> captured;
  std::optional<Second> second;
  // One for each row of the whole batch. Some are zero, but not all.
  std::vector<double> weights;
  std::vector<RankPart> ranks;

  int64_t rows() const { return std::ssize(weights); }
  // Words of the error that the hook must give, or null.
  const char* hook_refusal() const;
  bool has_second(Second::Home home) const { return second && second->home == home; }
};

Case draw_case(uint64_t seed, int ranks);

// The same case on one device in one process. It must have shards.
Case on_one_device(Case drawn);

// One line, for a failure's message.
std::string describe(const Case& drawn);

}  // namespace tutti::testing::property
