#include "tutti/dp/internal/ranks/results.h"

#include <ATen/Functions.h>

#include <algorithm>
#include <stdexcept>

#include "tutti/internal/base/errors.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/base/require.h"

namespace tutti::dp::internal {
namespace {

using Kind = Joined::Kind;

bool is_covered(const Joined& part, Coverage coverage) {
  if (coverage == Coverage::kEverything) return part.kind != Kind::kItems;
  return part.kind == Kind::kSum || part.kind == Kind::kLoss;
}

// What one rank has of a result.
struct RankPiece {
  size_t rank;
  bool has_rows;
  std::vector<int64_t> shape;
};

// For each part, the pieces of the ranks that are not idle.
std::vector<std::vector<RankPiece>> exchange_pieces(const std::vector<Joined*>& parts, bool idle,
                                                    const Peers& peers, const std::string& what) {
  std::vector<int64_t> own;
  for (size_t i = 0; i < parts.size() && !idle; ++i) {
    const auto& tensor = parts[i]->tensor;
    own.insert(own.end(), {parts[i]->kind == Kind::kRows ? 1 : 0, tensor.dim()});
    own.insert(own.end(), tensor.sizes().begin(), tensor.sizes().end());
  }
  std::vector<std::vector<RankPiece>> pieces(parts.size());
  const auto all = gather_numbers(peers, what, own);
  for (size_t rank = 0; rank < all.size(); ++rank) {
    auto next = all[rank].begin();
    for (size_t i = 0; next != all[rank].end(); ++i) {
      RankPiece& piece = pieces[i].emplace_back(RankPiece{rank, *next++ != 0, {}});
      for (int64_t dims = *next++; dims > 0; --dims) piece.shape.push_back(*next++);
    }
  }
  return pieces;
}

// The part's rows among zeros, where the other ranks' belong. Undefined if the rank is idle.
at::Tensor among_zeros(const Joined& part, const std::vector<RankPiece>& pieces, size_t rank) {
  const auto axis = static_cast<size_t>(part.rule.axis.value_or(0));
  auto shape = pieces[0].shape;
  int64_t before = 0;
  int64_t after = 0;
  for (const RankPiece& piece : pieces) {
    bool fits = piece.shape.size() == shape.size();
    for (size_t dim = 0; dim < shape.size() && fits; ++dim) {
      fits = dim == axis || part.rule.pad || piece.shape[dim] == shape[dim];
      shape[dim] = std::max(shape[dim], piece.shape[dim]);
    }
    base_internal::require(fits, part.path, " cannot be joined on axis ", axis, ": rank ",
                           pieces[0].rank, " gave ", c10::IntArrayRef(pieces[0].shape),
                           " and rank ", piece.rank, " gave ", c10::IntArrayRef(piece.shape),
                           ". Return it as dp::padded(tensor, value), or set Options::pad_value");
    if (piece.rank != rank) (piece.rank < rank ? before : after) += piece.shape[axis];
  }
  if (std::ranges::find(pieces, rank, &RankPiece::rank) == pieces.end()) return {};
  const auto zeros = [&](int64_t rows) {
    shape[axis] = rows;
    return at::zeros(shape, part.tensor.options());
  };
  shape[axis] = part.tensor.size(static_cast<int64_t>(axis));
  const auto own = pad_to(part.tensor, shape, part.rule.pad.value_or(0));
  return at::cat({zeros(before), own, zeros(after)}, static_cast<int64_t>(axis));
}

Count as_count(const at::Tensor& count) {
  return count.is_cpu() ? Count(count.item<double>()) : Count(count);
}

}  // namespace

bool has_results_to_cover(const Gatherer& results, Coverage coverage) {
  return coverage == Coverage::kEverything ||
         std::ranges::any_of(results.joined,
                             [&](const Joined& part) { return is_covered(part, coverage); });
}

void check_results_can_travel(const Gatherer& results, Coverage coverage) {
  for (const Joined& part : results.joined) {
    base_internal::require(
        coverage != Coverage::kEverything || part.kind != Kind::kItems || part.rule.shared,
        part.path,
        " is dp::per_sample, whose items cannot travel between processes. Return a "
        "tensor, or unset Options::same_batch_on_all_ranks");
  }
}

Loss add_in_order(Peers& peers, const std::string& what, const std::vector<Loss>& terms,
                  std::optional<c10::Device> device) {
  const base_internal::NoAutocast no_autocast;
  const auto counts = gather_numbers(peers, what, std::vector{terms.size()});
  std::vector<Term> all;
  for (int rank = 0; rank < std::ssize(counts); ++rank) {
    for (size_t i = 0; i < counts[rank][0]; ++i) {
      const Loss own = rank == peers.group().rank() ? terms[i] : Loss();
      all.push_back({c10::str("sum ", all.size()), own.sum});
      all.push_back({c10::str("count ", all.size()),
                     is_stated(own.count) ? as_tensor(own.count) : at::Tensor()});
    }
  }
  const auto received = sum_over_ranks(peers, what, all);
  Loss total;
  for (size_t i = 0; i < received.size(); i += 2) {
    const at::Tensor& sum = received[i].tensor;
    const at::Tensor& count = received[i + 1].tensor;
    base_internal::require(sum.sizes() == received[0].tensor.sizes(), what, " has the shapes ",
                           received[0].tensor.sizes(), " and ", sum.sizes(),
                           " on different shards. Sum over the rows first, to a fixed shape");
    total = add(total, {sum, count.defined() ? as_count(count) : Count()},
                device.value_or(received[0].tensor.device()));
  }
  return total;
}

void cover_in_order(Gatherer& results, Coverage coverage, bool idle, Peers& peers) {
  for (Joined& part : results.joined) {
    if (!is_covered(part, coverage)) continue;
    const Loss total =
        add_in_order(peers, "the total of " + part.path, idle ? std::vector<Loss>() : part.terms,
                     part.kind == Kind::kLoss ? std::optional(peers.device()) : std::nullopt);
    if (!total.sum.defined()) continue;
    part.tensor = total.sum;
    part.count = total.count;
  }
}

void cover_all_ranks(Gatherer& results, Coverage coverage, bool idle, Peers& peers,
                     const AddOverRanks& add) {
  const base_internal::NoAutocast no_autocast;
  std::vector<Joined*> parts;
  std::string what = "the totals of";
  for (Joined& part : results.joined) {
    if (!is_covered(part, coverage)) continue;
    parts.push_back(&part);
    what += " " + part.path;
  }
  std::vector<std::vector<RankPiece>> pieces(parts.size());
  if (coverage == Coverage::kEverything) {
    what = "joining " + results.structure;
    pieces = exchange_pieces(parts, idle, peers, what);
  }

  const auto rank = static_cast<size_t>(peers.group().rank());
  std::vector<Term> terms;
  std::vector<bool> must_agree;
  for (size_t i = 0; i < parts.size(); ++i) {
    const Joined& part = *parts[i];
    at::Tensor own = idle ? at::Tensor() : part.tensor;
    const bool is_total = part.kind == Kind::kSum || part.kind == Kind::kLoss || pieces[i].empty();
    const bool has_rows = !is_total && std::ranges::all_of(pieces[i], &RankPiece::has_rows);
    must_agree.push_back(!is_total && !has_rows && !part.rule.shared);
    if (has_rows) {
      own = among_zeros(part, pieces[i], rank);
    } else if (!is_total && pieces[i][0].rank != rank) {
      own.reset();
    }
    terms.push_back({part.path, own});
    const bool counts = part.kind == Kind::kLoss && !idle && is_stated(part.count);
    terms.push_back({part.path + "'s count", counts ? as_tensor(part.count) : at::Tensor()});
  }

  const auto totals = add(what, terms);
  if (std::ranges::find(must_agree, true) != must_agree.end()) {
    peers.control().exchange(
        {}, what, base_internal::attempt([&] {
          for (size_t i = 0; i < parts.size() && !idle; ++i) {
            base_internal::require(
                !must_agree[i] || same_values(totals[2 * i], parts[i]->tensor), parts[i]->path,
                " has no batch axis, yet differs between the ranks. ", kResultRemedies);
          }
        }));
  }
  for (size_t i = 0; i < parts.size(); ++i) {
    if (totals[2 * i].defined()) parts[i]->tensor = totals[2 * i];
    if (const auto& count = totals[2 * i + 1]; count.defined()) parts[i]->count = as_count(count);
  }
}

}  // namespace tutti::dp::internal
