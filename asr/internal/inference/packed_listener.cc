#include "tutti/asr/internal/inference/packed_listener.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <numeric>
#include <utility>

namespace tutti::asr::internal {
namespace {

// Enough that the weights' way from memory hardly counts, and few enough to stay in the caches.
constexpr int64_t kFramesInPass = 256;
// A transducer reads all its weights in each step, however many clips take that step.
constexpr size_t kClipsInSearch = 16;
// Threads that share a clip lose about as much as a replica with this much more than the mean.
constexpr double kMostImbalance = 1.06;

}  // namespace

PackedListener::PackedListener(const ModelFolder& folder, const device::Placement& placement,
                               ops::Packing packing)
    : workers_(placement), model_(folder, packing) {}

void PackedListener::recognize_some(const std::vector<at::Tensor>& waves,
                                    std::span<const int64_t> chosen, const SearchOptions& search,
                                    std::vector<Hypothesis>& results) const {
  std::vector<at::Tensor> pass, encoded;
  int64_t frames = 0;
  size_t decoded = 0;
  for (size_t i = 0; i < chosen.size(); ++i) {
    frames += config().frames(pass.emplace_back(waves[chosen[i]]).size(0));
    const bool last = i + 1 == chosen.size();
    if (!last && frames + config().frames(waves[chosen[i + 1]].size(0)) <= kFramesInPass) continue;
    for (at::Tensor& clip : model_.encode(std::exchange(pass, {})))
      encoded.push_back(std::move(clip));
    frames = 0;
    if (!last && encoded.size() < kClipsInSearch) continue;
    for (Hypothesis& heard : model_.decode(std::exchange(encoded, {}), search)) {
      results[chosen[decoded++]] = std::move(heard);
    }
  }
}

std::vector<Hypothesis> PackedListener::recognize(const std::vector<at::Tensor>& waves,
                                                  const SearchOptions& search) {
  std::vector<int64_t> order(waves.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](int64_t i) { return waves[i].size(0); });
  std::vector<std::vector<int64_t>> shares(workers_.size());
  std::vector<double> loads(shares.size());
  double mean = 0;
  for (const int64_t i : order) {
    const auto least = std::ranges::min_element(loads);
    *least += waves[i].size(0);
    mean += 1.0 * waves[i].size(0) / loads.size();
    shares[least - loads.begin()].push_back(i);
  }
  std::vector<Hypothesis> results(waves.size());
  // With few frames each, the replicas would all wait for the same weights.
  const bool few = config().frames(static_cast<int64_t>(mean)) < kFramesInPass;
  if (shares.size() == 1 || few || std::ranges::max(loads) > kMostImbalance * mean) {
    recognize_some(waves, order, search, results);
  } else {
    workers_.run([&](size_t replica) { recognize_some(waves, shares[replica], search, results); });
  }
  return results;
}

}  // namespace tutti::asr::internal
