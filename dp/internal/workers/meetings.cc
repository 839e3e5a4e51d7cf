#include "tutti/dp/internal/workers/meetings.h"

#include <ATen/Functions.h>
#include <torch/csrc/autograd/functions/utils.h>

#include <stdexcept>
#include <utility>

#include "tutti/dp/internal/tensors/buckets.h"
#include "tutti/dp/internal/tensors/fan_out.h"
#include "tutti/dp/internal/tensors/graph.h"
#include "tutti/dp/internal/workers/context.h"
#include "tutti/dp/internal/workers/recompute.h"
#include "tutti/dp/internal/workers/tape.h"
#include "tutti/internal/base/libtorch.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {
namespace {

using transport_internal::move_to;

enum class Meeting {
  kGather,
  kSum,
  kKnownSum,
  // A sum that only Tutti reads, so members on one device share its memory.
  kSharedSum,
};

bool is_alone() {
  const ReplicaContext* context = ReplicaContext::current();
  const bool alone = !context || context->rendezvous.is_alone();
  if (!alone || !context) check_whole_batch();
  return alone;
}

std::string numbered(const std::string& name, int64_t step) {
  return name + " (collective " + std::to_string(ReplicaContext::current()->collectives += step) +
         ")";
}

// With what the members must agree on. They may differ in the rows of a gather.
std::string with_shape(const std::string& label, const at::Tensor& tensor, bool rows_differ) {
  std::string what = label + " on " + c10::toString(tensor.scalar_type()) + " [*";
  for (const auto size : tensor.sizes().slice(rows_differ ? 1 : 0))
    what += ", " + std::to_string(size);
  return what + "]";
}

void hand_out(const at::Tensor& result, std::vector<Piece>& pieces, bool own_memory) {
  if (result.grad_fn()) {
    before_backward(*result.grad_fn(), [] {
      if (!ReplicaContext::current()) return;
      throw std::logic_error(
          "under forward() or apply(), a replica cannot differentiate through a collective by "
          "itself. Take that gradient outside the call or under backward(), or for BatchNorm set "
          "Options::batch_norm to dp::BatchNorm::kPerShard");
    });
  }
  std::vector<c10::Device> devices;
  for (const Piece& piece : pieces) devices.push_back(piece.tensor.device());
  const auto copies = fan_out(result, devices, own_memory);
  for (size_t member = 0; member < pieces.size(); ++member) pieces[member].tensor = copies[member];
}

// Each piece's number becomes the place of its rows in the whole.
void join_rows(std::vector<Piece>& pieces, const std::string& what,
               const RendezvousOptions& options) {
  std::vector<at::Tensor> parts;
  for (const Piece& piece : pieces)
    parts.push_back(move_to(piece.tensor, pieces[0].tensor.device()));
  Gathered whole{.all = at::cat(parts)};
  if (options.rank_gathers) {
    whole = options.rank_gathers->gather(what, whole.all);
  } else if (options.peers) {
    whole = options.peers->gather(what, whole.all);
  }
  for (Piece& piece : pieces)
    piece.number = std::exchange(whole.offset, whole.offset + piece.tensor.size(0));
  hand_out(whole.all, pieces, /*own_memory=*/true);
}

// The tensors of the members of all ranks, on the first one's device.
std::vector<at::Tensor> of_all_ranks(const std::vector<Piece>& pieces, const std::string& what,
                                     Peers& peers) {
  std::vector<at::Tensor> own;
  for (const Piece& piece : pieces) own.push_back(move_to(piece.tensor, pieces[0].tensor.device()));
  return peers.gather(what, at::stack(own)).all.unbind();
}

void add_up(std::vector<Piece>& pieces, Meeting kind, const std::string& what,
            const RendezvousOptions& options) {
  const auto type = pieces[0].tensor.scalar_type();
  // For the same bits, the ranks exchange the terms and not their sums.
  const bool by_terms = options.same_bits && options.peers && kind != Meeting::kKnownSum;
  std::vector<at::Tensor> terms;
  for (const Piece& piece : pieces) terms.push_back(piece.tensor);
  if (by_terms) terms = of_all_ranks(pieces, what, *options.peers);
  auto total = terms[0].to(type_in_transit(type));
  for (size_t i = 1; i < terms.size(); ++i) total = total.add(move_to(terms[i], total.device()));
  if (options.rank_gathers) {
    total = kind == Meeting::kKnownSum ? options.rank_gathers->known_sum(what, total)
                                       : options.rank_gathers->sum(what, total);
  } else if (options.peers && kind != Meeting::kKnownSum && !by_terms) {
    total = options.peers->sum(what, total);
  }
  hand_out(total.to(type), pieces, /*own_memory=*/kind == Meeting::kSum);
}

at::Tensor hold_meeting(Meeting kind, const std::string& label, const at::Tensor& tensor);

// For a replica that runs its own backward: meets the others there, to sum their gradients.
class MeetingBackward final : public torch::autograd::Node {
 public:
  MeetingBackward(Meeting kind, std::string label, const at::Tensor& tensor, int64_t offset)
      : Node(torch::autograd::collect_next_edges(tensor)),
        kind_(kind),
        label_(std::move(label)),
        offset_(offset),
        rows_(kind == Meeting::kGather ? tensor.size(0) : 0) {}

 private:
  std::vector<at::Tensor> apply(std::vector<at::Tensor>&& gradients) override {
    if (!ReplicaContext::current()) {
      throw std::logic_error(
          "a tensor made inside DataParallel::backward was differentiated outside it");
    }
    const auto sum =
        hold_meeting(kind_ == Meeting::kKnownSum ? Meeting::kSharedSum : Meeting::kSum,
                     "the gradient of " + label_,
                     gradients[0].defined() ? gradients[0] : input_metadata(0).zeros_like());
    return {kind_ == Meeting::kGather ? sum.narrow(0, offset_, rows_) : sum};
  }

  Meeting kind_;
  std::string label_;
  int64_t offset_;
  int64_t rows_;
};

at::Tensor hold_meeting(Meeting kind, const std::string& label, const at::Tensor& tensor) {
  auto& context = *ReplicaContext::current();
  const RendezvousOptions& options = context.rendezvous.options();
  const base_internal::NoAutocast no_autocast;
  const auto meet = [&](const at::Tensor& own) {
    const std::string what = with_shape(label, own, kind == Meeting::kGather);
    return context.rendezvous.meet(context.member, what, {own}, [&](std::vector<Piece>& pieces) {
      kind == Meeting::kGather ? join_rows(pieces, what, options)
                               : add_up(pieces, kind, what, options);
    });
  };
  if (!options.own_backward) return meet(tensor).tensor;
  auto [result, offset] = kind == Meeting::kKnownSum ? Piece{tensor} : meet(tensor.detach());
  if (torch::autograd::compute_requires_grad(tensor)) {
    result = result.variable_data();
    torch::autograd::set_history(
        result, base_internal::make_node<MeetingBackward>(kind, label, tensor, offset));
    context.collective_results.push_back(result);
    if (options.peers) options.peers->expect_exchanges_in_backward();
  }
  return result;
}

// A checkpoint's second run gets the results of its first.
at::Tensor on_tape(const at::Tensor& tensor, const Tape::Collective& run) {
  return Tape::current() ? Tape::current()->collective(tensor, run) : run(tensor);
}

at::Tensor collective(Meeting kind, const std::string& name, const at::Tensor& tensor) {
  if (is_alone()) return tensor;
  return on_tape(tensor, [&](const at::Tensor& own) {
    return hold_meeting(kind, numbered(name, kind == Meeting::kKnownSum ? 0 : 1), own);
  });
}

void fold_pieces(std::vector<Piece>& pieces, const Fold& fold, const std::string& what,
                 const RendezvousOptions& options) {
  Peers* const peers = options.peers;
  auto parts = pieces;
  for (Piece& part : parts) part.tensor = move_to(part.tensor, pieces[0].tensor.device());
  if (peers && options.same_bits) {
    std::vector<int64_t> own;
    for (const Piece& part : parts) own.push_back(part.number);
    const auto numbers = peers->gather("the counts of " + what, at::tensor(own)).all;
    const auto tensors = of_all_ranks(parts, what, *peers);
    parts.clear();
    for (const auto& tensor : tensors)
      parts.push_back({tensor, numbers.data_ptr<int64_t>()[parts.size()]});
  }
  Piece whole = fold(parts);
  if (peers && !options.same_bits) {
    const Gathered ranks = peers->gather(what, whole.tensor.unsqueeze(0), whole.number);
    parts.clear();
    for (const int64_t number : ranks.numbers)
      parts.push_back({ranks.all[std::ssize(parts)], number});
    whole = fold(parts);
  }
  for (Piece& piece : pieces) piece.number = whole.number;
  hand_out(whole.tensor, pieces, /*own_memory=*/false);
}

}  // namespace

at::Tensor all_gather_as(const std::string& name, const at::Tensor& tensor) {
  return collective(Meeting::kGather, name, tensor);
}

at::Tensor all_reduce_as(const std::string& name, const at::Tensor& tensor) {
  return collective(Meeting::kSum, name, tensor);
}

at::Tensor known_sum(const std::string& name, const at::Tensor& tensor) {
  return collective(Meeting::kKnownSum, name, tensor);
}

at::Tensor zeroed(const at::Tensor& known) {
  const c10::impl::ExcludeDispatchKeyGuard unseen(kInterceptKey);
  auto copy = known.clone();
  copy.variable_data().zero_();
  return copy;
}

Piece fold_as(const std::string& name, const Piece& own, const Fold& fold) {
  if (is_alone()) return own;
  auto& context = *ReplicaContext::current();
  Piece whole;
  const auto tensor = on_tape(own.tensor, [&](const at::Tensor& posted) {
    const std::string what = with_shape(numbered(name, 1), posted, /*rows_differ=*/false);
    whole = context.rendezvous.meet(context.member, what, {posted, own.number},
                                    [&](std::vector<Piece>& pieces) {
                                      fold_pieces(pieces, fold, what, context.rendezvous.options());
                                    });
    return whole.tensor;
  });
  if (!Tape::current()) return whole;
  const auto number = on_tape(at::scalar_tensor(whole.number, at::kLong), std::identity());
  return {tensor, number.item<int64_t>()};
}

void post_count(const at::Tensor& count) {
  auto& context = *ReplicaContext::current();
  context.rendezvous.post(context.member, {count}, [&](std::vector<Piece>& pieces) {
    add_up(pieces, Meeting::kSharedSum, "the count of the loss", context.rendezvous.options());
  });
}

}  // namespace tutti::dp::internal
