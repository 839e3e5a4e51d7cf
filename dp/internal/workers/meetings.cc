#include "tutti/dp/internal/workers/meetings.h"

#include <ATen/Functions.h>
#include <torch/csrc/autograd/functions/utils.h>

#include <stdexcept>
#include <utility>

#include "tutti/dp/internal/tensors/buckets.h"
#include "tutti/dp/internal/tensors/fan_out.h"
#include "tutti/dp/internal/tensors/graph.h"
#include "tutti/dp/internal/workers/context.h"
#include "tutti/dp/internal/workers/refusal.h"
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
  return !context || context->rendezvous.is_alone();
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
          "under dp::parallel_apply, a replica cannot differentiate through a collective by "
          "itself. "
          "Take that gradient outside the call, or use a DataParallel");
    });
  }
  std::vector<c10::Device> devices;
  for (const Piece& piece : pieces) devices.push_back(piece.tensor.device());
  const auto copies = fan_out(result, devices, own_memory);
  for (size_t member = 0; member < pieces.size(); ++member) pieces[member].tensor = copies[member];
}

std::vector<at::Tensor> on_first_device(const std::vector<Piece>& pieces) {
  std::vector<at::Tensor> tensors;
  for (const Piece& piece : pieces)
    tensors.push_back(move_to(piece.tensor, pieces[0].tensor.device()));
  return tensors;
}

// Each piece's number becomes the place of its rows in the whole.
void join_rows(std::vector<Piece>& pieces, const std::string& what, Ranks& ranks) {
  Gathered whole = ranks.gather(what, at::cat(on_first_device(pieces)));
  for (Piece& piece : pieces)
    piece.number = std::exchange(whole.offset, whole.offset + piece.tensor.size(0));
  hand_out(whole.all, pieces, /*own_memory=*/true);
}

// For the same bits, the ranks exchange the members' terms, and not what they have made of them.
bool travel_one_by_one(const Ranks& ranks) {
  return ranks.shards().are_fixed() && !ranks.is_alone();
}

void add_up(std::vector<Piece>& pieces, Meeting kind, const std::string& what, Ranks& ranks) {
  const auto type = pieces[0].tensor.scalar_type();
  auto terms = on_first_device(pieces);
  if (travel_one_by_one(ranks)) terms = ranks.gather(what, at::stack(terms)).all.unbind();
  auto total = terms[0].to(type_in_transit(type));
  for (size_t i = 1; i < terms.size(); ++i) total = total.add(terms[i]);
  if (!travel_one_by_one(ranks)) total = ranks.sum(what, total);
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
      throw std::logic_error(kKeptTensor);
    }
    auto own = gradients[0].defined() ? gradients[0] : input_metadata(0).zeros_like();
    // For a second derivative, all must meet again if any member's gradient needs one.
    if (c10::GradMode::is_enabled() && !own.requires_grad()) own = own.detach().requires_grad_();
    const auto sum = hold_meeting(kind_ == Meeting::kKnownSum ? Meeting::kSharedSum : Meeting::kSum,
                                  "the gradient of " + label_, own);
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
      kind == Meeting::kGather ? join_rows(pieces, what, *options.ranks)
                               : add_up(pieces, kind, what, *options.ranks);
    });
  };
  if (!options.own_backward) return meet(tensor).tensor;
  auto [result, offset] = kind == Meeting::kKnownSum ? Piece{tensor} : meet(tensor.detach());
  if (torch::autograd::compute_requires_grad(tensor)) {
    result = result.variable_data();
    torch::autograd::set_history(
        result, base_internal::make_node<MeetingBackward>(kind, label, tensor, offset));
    context.collective_results.push_back(edge_of(result));
    options.ranks->expect_exchanges_in_backward();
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
                 Ranks& ranks) {
  auto tensors = on_first_device(pieces);
  std::vector<int64_t> numbers;
  for (const Piece& piece : pieces) numbers.push_back(piece.number);
  const auto fold_all = [&] {
    std::vector<Piece> parts;
    for (size_t i = 0; i < tensors.size(); ++i) parts.push_back({tensors[i], numbers[i]});
    return fold(parts);
  };
  if (travel_one_by_one(ranks)) {
    const auto all = ranks.gather("the counts of " + what, at::tensor(numbers)).all;
    numbers.assign(all.data_ptr<int64_t>(), all.data_ptr<int64_t>() + all.numel());
    tensors = ranks.gather(what, at::stack(tensors)).all.unbind();
  } else if (!ranks.is_alone()) {
    const Piece own = fold_all();
    Gathered all = ranks.gather(what, own.tensor.unsqueeze(0), own.number);
    numbers = std::move(all.numbers);
    tensors = all.all.unbind();
  }
  const Piece whole = fold_all();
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
    whole = context.rendezvous.meet(
        context.member, what, {posted, own.number}, [&](std::vector<Piece>& pieces) {
          fold_pieces(pieces, fold, what, *context.rendezvous.options().ranks);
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
    add_up(pieces, Meeting::kSharedSum, "the count of the loss",
           *context.rendezvous.options().ranks);
  });
}

}  // namespace tutti::dp::internal
