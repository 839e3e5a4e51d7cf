#include "tutti/dp/internal/ranks/results.h"

#include <ATen/Functions.h>

#include "tutti/dp/internal/ranks/totals.h"
#include "tutti/internal/base/require.h"

namespace tutti::dp::internal {
namespace {

using Kind = Joined::Kind;

bool is_total(const Joined& part) { return part.kind == Kind::kSum || part.kind == Kind::kLoss; }

// The offers for one result. A total has its terms and their counts. Any other result goes in the
// first if it has rows, and else in the second, since a rank may take an axis for the batch's by
// chance. The joined tensor is detached, so the last says whether it needs a gradient.
enum OfferPlace : size_t { kFirstOffer, kSecondOffer, kGradientOffer, kOffersPerResult };

void add_offers(const Joined& part, bool one_by_one, bool idle, std::vector<Offer>& offers) {
  Offer first{part.path, {}, is_total(part) && !one_by_one};
  Offer second{part.path + "'s count", {}, first.is_added};
  if (!idle && !is_total(part)) {
    (part.kind == Kind::kRows ? first : second).tensors = {part.tensor};
  } else if (!idle) {
    first.tensors = one_by_one ? part.sources : std::vector{part.tensor};
    for (const Count& count : one_by_one ? part.counts : std::vector{part.count})
      second.tensors.push_back(is_stated(count) ? as_tensor(count) : at::Tensor());
  }
  Offer gradient{part.path + "'s gradient", {}};
  if (part.differentiable && !idle) gradient.tensors = {at::empty({0})};
  offers.insert(offers.end(), {first, second, gradient});
}

void join_offers(const Gatherer& results, Joined& part, Offered first, const Offered& second,
                 int rank) {
  std::vector<Count> counts;
  if (is_total(part)) {
    for (const auto& count : second.tensors)
      counts.push_back(count.is_cpu() ? Count(count.item<double>()) : Count(count));
    counts.resize(first.tensors.size());
  } else {
    part.kind = second.tensors.empty() ? Kind::kRows : Kind::kSame;
    first.tensors.insert(first.tensors.end(), second.tensors.begin(), second.tensors.end());
    first.ranks.insert(first.ranks.end(), second.ranks.begin(), second.ranks.end());
  }
  if (first.tensors.empty()) return;
  if (part.kind == Kind::kSame && part.rule.shared) first.tensors.resize(1);
  std::vector<Origin> origins;
  for (const size_t from : first.ranks) origins.push_back({.replica = from, .unit = "rank"});
  results.join(part, first.tensors, counts, origins);

  if (part.kind == Kind::kSame && first.ranks[0] != rank) part.sources.clear();
  for (size_t i = 0; part.kind == Kind::kRows && i < origins.size(); ++i)
    part.begin += first.ranks[i] < rank ? first.tensors[i].size(part.rule.axis.value_or(0)) : 0;
}

}  // namespace

void check_results_can_travel(const Ranks& ranks, const Gatherer& results, Coverage coverage) {
  if (ranks.is_alone() || coverage != Coverage::kEverything) return;
  for (const Joined& part : results.joined) {
    base_internal::require(
        part.kind != Kind::kItems || part.rule.shared, part.path,
        " is dp::per_sample, whose items cannot travel between processes. Return a "
        "tensor, or unset Options::same_batch_on_all_ranks");
  }
}

void cover_all_ranks(Ranks& ranks, Gatherer& results, Coverage coverage, bool idle) {
  if (ranks.is_alone()) return;
  std::vector<Joined*> parts;
  std::vector<Offer> offers;
  std::string what = "the totals of";
  for (Joined& part : results.joined) {
    if (coverage == Coverage::kTotals ? !is_total(part) : part.kind == Kind::kItems) continue;
    what += " " + parts.emplace_back(&part)->path;
    add_offers(part, ranks.shards().are_fixed(), idle, offers);
  }
  if (coverage == Coverage::kEverything) what = "joining " + results.structure;
  if (coverage == Coverage::kTotals && parts.empty()) return;
  const auto all = share(ranks, what, offers);
  for (size_t i = 0; i < parts.size(); ++i) {
    const Offered* offered = &all[kOffersPerResult * i];
    join_offers(results, *parts[i], offered[kFirstOffer], offered[kSecondOffer], ranks.rank());
    parts[i]->differentiable = !offered[kGradientOffer].tensors.empty();
  }
}

}  // namespace tutti::dp::internal
