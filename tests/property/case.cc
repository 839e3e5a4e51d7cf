#include "tutti/tests/property/case.h"

#include <array>
#include <random>
#include <sstream>

namespace tutti::testing::property {
namespace {

// Sizes that add up to `rows`. About one part in four is passed over, so it stays empty.
std::vector<int64_t> draw_sizes(std::mt19937& random, int64_t rows, size_t parts) {
  std::vector<size_t> open = {random() % parts};
  for (size_t part = 0; part < parts; ++part) {
    if (random() % 3 != 0) open.push_back(part);
  }
  std::vector<int64_t> sizes(parts);
  for (int64_t row = 0; row < rows; ++row) ++sizes[open[random() % open.size()]];
  return sizes;
}

dp::Split draw_split(std::mt19937& random, const std::vector<double>& costs, size_t replicas) {
  const auto sizes = draw_sizes(random, std::ssize(costs), replicas);
  return std::array{dp::Split(), dp::Split::sizes(sizes), dp::Split::by_cost(costs)}[random() % 3];
}

std::vector<RankPart> draw_ranks(std::mt19937& random, const Case& drawn, int ranks) {
  std::vector<RankPart> parts;
  size_t all_replicas = 0;
  for (const int64_t share : draw_sizes(random, drawn.rows(), ranks)) {
    RankPart part{.devices = std::vector<size_t>(1 + random() % (ranks == 1 ? 8 : 3)),
                  .begin = parts.empty() ? 0 : parts.back().end,
                  .split = {}};
    part.end = part.begin + share;
    const size_t replicas = part.devices.size();
    for (size_t i = 0; i < replicas; ++i)
      part.devices[i] = random() % 5 == 0 ? random() % replicas : i;
    const auto first = drawn.weights.begin();
    part.split = draw_split(random, {first + part.begin, first + part.end}, replicas);
    all_replicas += replicas;
    parts.push_back(part);
  }
  if (drawn.same_batch) {
    const auto split = draw_split(random, drawn.weights, all_replicas);
    for (auto& part : parts) part = {part.devices, 0, drawn.rows(), split};
  }
  if (drawn.shards == 0) return parts;
  // Several ranks refuse a split of the shards.
  const auto split = ranks == 1 ? draw_split(random, drawn.weights, drawn.shards) : dp::Split();
  for (auto& part : parts) part.split = split;
  return parts;
}

Second draw_second(std::mt19937& random, const Case& drawn) {
  Second second{.home = static_cast<Second::Home>(random() % (drawn.way == Way::kApply ? 3 : 2)),
                .role = static_cast<Second::Role>(random() % 3),
                .calls = 1 + static_cast<int>(random() % 2),
                .training = random() % 4 != 0};
  return second;
}

// Micro-batches refuse all that needs the whole batch at once.
void avoid_collectives(Case& drawn) {
  drawn.training = false;
  drawn.two_terms = false;
  if (drawn.second) drawn.second->training = false;
}

template <class Enum, class... Names>
const char* name_of(Enum value, Names... names) {
  return std::array{names...}.at(static_cast<size_t>(value));
}

const char* source_name(Source source) {
  return name_of(source, "constant", "leaf", "computed", "computed with a parameter");
}

}  // namespace

const char* Case::hook_refusal() const {
  if (!hook) return nullptr;
  if (way == Way::kAccumulate || (way == Way::kBackward && micro_batch_rows > 0))
    return "not known yet under accumulate()";
  return nullptr;
}

Case draw_case(uint64_t seed, int ranks) {
  // Another stream than that of the network with this seed.
  std::mt19937 random(~seed);
  const auto one_in = [&](unsigned count) { return random() % count == 0; };
  Case drawn;
  drawn.seed = seed;
  drawn.weights.resize(random() % (one_in(4) ? 4 : 34));
  for (int64_t row = 0; row < drawn.rows(); ++row)
    drawn.weights[row] = static_cast<double>(random() % 3 + (row == drawn.rows() / 2 ? 1 : 0));
  drawn.way = one_in(8) ? Way::kEvaluate : static_cast<Way>(random() % 3);
  drawn.passes = drawn.way == Way::kAccumulate && one_in(2) ? 2 : 1;
  drawn.same_batch = ranks > 1 && (drawn.way == Way::kApply || one_in(4));
  drawn.training = !one_in(4);
  drawn.checkpoints = !one_in(3);
  drawn.has_old_gradients = one_in(4);
  drawn.penalty = drawn.way != Way::kEvaluate && drawn.rows() > 0 && one_in(4);
  drawn.input_needs_gradient = drawn.penalty || !one_in(3);
  drawn.two_terms = drawn.way != Way::kAccumulate && one_in(3);
  drawn.bucket_bytes = int64_t{1} << (random() % 12);
  drawn.shared.resize(random() % 4);
  for (auto& source : drawn.shared) source = static_cast<Source>(random() % 4);
  if (one_in(3)) drawn.captured = static_cast<Source>(random() % 3);
  if (one_in(2)) drawn.second = draw_second(random, drawn);
  drawn.totals_only = drawn.rows() > 0 && !drawn.has_second(Second::Home::kChained) && one_in(3);
  drawn.shard_gradients = one_in(3);
  drawn.hook = one_in(3);
  if (one_in(4)) drawn.script = one_in(2) ? Script::kWarm : Script::kCold;
  if (one_in(3)) drawn.shards = 1 + static_cast<int64_t>(random() % 11);
  if (one_in(5)) drawn.micro_batch_rows = 1 + static_cast<int64_t>(random() % 4);
  if (drawn.micro_batch_rows > 0) avoid_collectives(drawn);
  drawn.ranks = draw_ranks(random, drawn, ranks);
  return drawn;
}

Case on_one_device(Case drawn) {
  drawn.ranks = {{.devices = {0}, .begin = 0, .end = drawn.rows(), .split = drawn.ranks[0].split}};
  return drawn;
}

std::string describe(const Case& drawn) {
  std::ostringstream text;
  const auto note = [&](bool is_drawn, const char* what) { text << (is_drawn ? what : ""); };
  text << "seed " << drawn.seed << ": "
       << name_of(drawn.way, "backward", "accumulate", "apply", "evaluate");
  note(drawn.passes > 1, " twice");
  note(drawn.same_batch, ", same batch");
  note(!drawn.training, ", eval mode");
  note(drawn.checkpoints, ", checkpoints");
  note(drawn.has_old_gradients, ", old gradients");
  note(!drawn.input_needs_gradient, ", constant input");
  note(drawn.penalty, ", penalty");
  note(drawn.two_terms, ", two terms");
  note(drawn.shard_gradients, ", sharded gradients");
  if (drawn.shards > 0) text << ", " << drawn.shards << " shards";
  if (drawn.micro_batch_rows > 0) text << ", micro-batches of " << drawn.micro_batch_rows;
  note(drawn.totals_only, ", totals only");
  note(drawn.hook, ", hook");
  text << name_of(drawn.script, "", ", TorchScript", ", warm TorchScript");
  for (const Source source : drawn.shared) text << ", shared " << source_name(source);
  if (drawn.captured) text << ", captured " << source_name(*drawn.captured);
  if (const auto& second = drawn.second) {
    text << ", " << name_of(second->home, "registered", "nested", "chained") << " "
         << name_of(second->role, "trainable", "frozen", "detached") << " network";
    note(!second->training, " in eval mode");
    note(second->calls > 1, " called twice");
  }
  text << ", buckets of " << drawn.bucket_bytes << " bytes, " << drawn.rows() << " rows";
  for (const auto& part : drawn.ranks) {
    text << "; ";
    if (drawn.shards == 0) text << part.end - part.begin << " rows on ";
    text << part.devices.size() << " devices";
  }
  return text.str();
}

}  // namespace tutti::testing::property
