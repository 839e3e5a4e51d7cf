#include "tutti/dp/internal/check/judge.h"

#include <c10/util/StringUtil.h>

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <map>
#include <set>

namespace tutti::dp::internal {
namespace {

using Aspect = Observed::Kind;

// A probe moves each result several times as far as rounding does, so this margin is wide.
constexpr double kMargin = 4;

struct Suspect {
  const Observed* one;
  const Observed* many;
  double scale;
  double least_distance;
  double noise = 0;
};

// What needs no second look. Gradients add up many more terms than results do.
double tolerance_of(const Observed& value) {
  const double usual = value.step * (value.kind == Aspect::kGradient ? 1000 : 100);
  return value.step > 1e-4 ? 2 * value.step : std::max(usual, value.step > 0 ? 1e-11 : 0);
}

// What should be zero is all rounding error, as are the gradient of a bias before BatchNorm and the
// running mean behind one.
std::map<Aspect, double> least_scales(const Outcome& outcome) {
  std::map<Aspect, double> scales = {{Aspect::kBuffer, 0.1}};
  for (const Observed& each : outcome.values) {
    if (each.kind == Aspect::kGradient)
      scales[each.kind] = std::max(scales[each.kind], each.norm / 10);
  }
  return scales;
}

double distance_in(const Outcome& outcome, const Observed& from, double otherwise) {
  const Observed* other = outcome.find(from.name);
  const double found = other ? from.distance_to(*other) : otherwise;
  return std::isnan(found) ? otherwise : found;
}

std::string in_words(const Suspect& suspect, const std::pair<std::string, std::string>& names) {
  const Observed& a = *suspect.one;
  const Observed& b = *suspect.many;
  const double apart = a.distance_to(b);
  if (std::isinf(apart)) {
    return c10::str(a.name, " has the shape ", at::IntArrayRef(a.shape), " ", names.first, ", but ",
                    at::IntArrayRef(b.shape), " ", names.second);
  }
  if (a.values.defined() && b.values.defined() && a.values.numel() == 1 && b.values.numel() == 1) {
    return c10::str(a.name, " is ", a.values.item<double>(), " ", names.first, ", but ",
                    b.values.item<double>(), " ", names.second);
  }
  return c10::str(a.name, " ", names.second, " differs by ", std::setprecision(3),
                  100 * apart / std::max(a.norm, b.norm), "% from that ", names.first);
}

// The first difference of each kind.
void describe(const std::vector<Suspect>& suspects,
              const std::pair<std::string, std::string>& names, Verdict& verdict) {
  verdict.kind = Verdict::Kind::kDiffers;
  verdict.first = suspects[0].one->kind;
  verdict.text = in_words(suspects[0], names);
  std::set kinds = {verdict.first};
  for (const Suspect& each : suspects) {
    if (kinds.insert(each.one->kind).second) verdict.text += "; " + each.one->name + " differs too";
  }
}

}  // namespace

Verdict judge(const Experiment& one, const Experiment& many, int probes,
              const std::pair<std::string, std::string>& names) {
  Verdict verdict{.one = one(0)};
  if (verdict.one.failure) return verdict;
  verdict.many = many(0);
  if (verdict.many.failure) return verdict;

  std::vector<Suspect> suspects;
  auto least = least_scales(verdict.one);
  bool is_plain = false;
  for (const Observed& a : verdict.one.values) {
    const Observed* b = verdict.many.find(a.name);
    const double apart = b ? a.distance_to(*b) : 0;
    if (std::isnan(apart)) return verdict;
    const double scale = std::max(a.norm, least[a.kind]);
    if (apart <= tolerance_of(a) * scale) continue;
    suspects.push_back({&a, b, scale, apart});
    // Rounding that crosses a ReLU's kink moves a gradient by parts in a thousand.
    is_plain |= apart > (a.kind == Aspect::kGradient ? 1e-2 : 1e-3) * scale;
  }

  for (int probe = 1; probe <= probes && !suspects.empty(); ++probe) {
    const Outcome again = one(probe);
    if (again.failure) return verdict;
    const auto is_noise = [&](const Suspect& each) {
      return each.least_distance <= kMargin * (each.noise + again.coarsest_step * each.scale);
    };
    for (Suspect& each : suspects)
      each.noise = std::max(each.noise, distance_in(again, *each.one, kInfinity));
    std::erase_if(suspects, is_noise);
    if (suspects.empty()) break;
    const Outcome other = many(probe);
    if (other.failure) return verdict;
    for (Suspect& each : suspects)
      each.least_distance = std::min(each.least_distance, distance_in(other, *each.one, 0));
    std::erase_if(suspects, is_noise);
  }
  verdict.kind = is_plain ? Verdict::Kind::kNoisy : Verdict::Kind::kSame;
  if (!suspects.empty()) describe(suspects, names, verdict);
  return verdict;
}

}  // namespace tutti::dp::internal
