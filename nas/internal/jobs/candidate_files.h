#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "tutti/nas/budget.h"
#include "tutti/nas/candidate.h"
#include "tutti/nas/internal/search/cost_meter.h"

// What a search tells the user.
namespace tutti::nas::internal {

// Writes candidates.json and its picture, scores.svg. The first candidate is the pick.
void save_candidates(const std::filesystem::path& folder, const std::string& space,
                     const Budget& budget, const std::vector<Candidate>& ranked);

// Writes latency.json, if the latency is capped.
void save_latencies(const std::filesystem::path& folder, const CostMeter& meter,
                    c10::Device device);

Cost cost_of(const Candidate& candidate);

}  // namespace tutti::nas::internal
