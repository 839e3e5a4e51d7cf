// ProcessGroup's exchanges of tensors. They go through the host, whatever the device.

#include <ATen/Functions.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/accumulate.h>
#include <torch/csrc/autograd/functions/basic_ops.h>
#include <torch/csrc/autograd/functions/utils.h>

#include <algorithm>
#include <functional>
#include <stdexcept>
#include <utility>

#include "tutti/dp/collective/process_group.h"
#include "tutti/dp/internal/lockstep/control.h"
#include "tutti/dp/internal/tensors/buckets.h"
#include "tutti/dp/internal/workers/context.h"
#include "tutti/internal/base/libtorch.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/base/require.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp {
namespace {

// What one rank has passed.
struct Contribution {
  int64_t elements() const { return c10::multiply_integers(shape); }
  int64_t nbytes() const {
    return is_dense ? elements() * static_cast<int64_t>(c10::elementSize(type)) : 0;
  }
  std::string describe() const { return c10::str(type, " ", at::IntArrayRef(shape)); }
  at::Tensor view(const at::Tensor& flat) const { return flat.view(type).view(shape); }

  bool is_dense = false;
  at::ScalarType type = at::kByte;
  std::vector<int64_t> shape{};
  // On the host. Another rank's are here only if they came with its header.
  at::Tensor bytes{};
};

// The numbers that describe the tensor, and then its bytes if all that fits in `room`.
std::string encode_contribution(const Contribution& own, int64_t room) {
  std::vector<int64_t> words = {own.is_dense ? 1 : 0, static_cast<int64_t>(own.type),
                                std::ssize(own.shape)};
  words.insert(words.end(), own.shape.begin(), own.shape.end());
  std::string text(reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int64_t));
  if (own.bytes.defined() && std::ssize(text) + own.nbytes() <= room)
    text.append(static_cast<const char*>(own.bytes.const_data_ptr()), own.nbytes());
  return text;
}

Contribution decode_contribution(const std::string& text) {
  size_t place = 0;
  const auto next = [&] {
    int64_t word = 0;
    place += text.copy(reinterpret_cast<char*>(&word), sizeof(word), place);
    return word;
  };
  Contribution theirs{.is_dense = next() != 0, .type = static_cast<at::ScalarType>(next())};
  theirs.shape.resize(next());
  std::ranges::generate(theirs.shape, next);
  if (std::cmp_equal(text.size() - place, theirs.nbytes())) {
    theirs.bytes = at::empty({theirs.nbytes()}, at::kByte);
    text.copy(static_cast<char*>(theirs.bytes.data_ptr()), theirs.nbytes(), place);
  }
  return theirs;
}

// The terms' sum in their order, in a type that does not round early.
at::Tensor add_in_order(const std::vector<at::Tensor>& terms) {
  const at::ScalarType type = terms[0].scalar_type();
  at::Tensor total = terms[0].to(internal::type_in_transit(type), false, /*copy=*/true);
  for (size_t i = 1; i < terms.size(); ++i) total.add_(terms[i]);
  return total.to(type);
}

// Holds the group for one exchange, which begins with every rank learning what all have passed. So
// all make the same checks, and throw together.
class TensorExchange {
 public:
  TensorExchange(const ProcessGroup& group, std::string call, const at::Tensor& tensor, bool sends)
      : control_(internal::control_of(group)), call_(std::move(call)), tensor_(tensor) {
    if (internal::ReplicaContext::current()) {
      throw std::logic_error(call_ +
                             " is for use between a wrapper's calls. Inside the function, " +
                             "use dp::all_reduce or dp::all_gather, which cover the replicas too");
    }
    if (internal::is_dense(tensor))
      own_ = {.is_dense = true, .type = tensor.scalar_type(), .shape = tensor.sizes().vec()};
    if (!control_) {
      all = {own_};
      return;
    }
    held_ = control_->hold();
    if (own_.is_dense && sends) own_.bytes = internal::flat_bytes(tensor.detach().cpu());
    for (const auto& text :
         control_->all_gather(call_, encode_contribution(own_, control_->payload_bytes())))
      all.push_back(decode_contribution(text));
  }

  void require_dense(size_t rank) const {
    base_internal::require(all[rank].is_dense, call_, " needs a defined, dense tensor, but rank ",
                           rank, " passed none");
  }
  [[noreturn]] void refuse(size_t a, size_t b, const char* rule) const {
    throw std::invalid_argument(c10::str(call_, " got ", all[a].describe(), " on rank ", a, " and ",
                                         all[b].describe(), " on rank ", b, ". ", rule));
  }

  // Every rank's bytes.
  std::vector<at::Tensor> gather() const {
    std::vector<at::Tensor> parts;
    std::vector<int64_t> sizes;
    for (const Contribution& each : all) {
      parts.push_back(each.bytes);
      sizes.push_back(each.nbytes());
    }
    return has_all_bytes() ? parts : control_->host().gather(own_.bytes, sizes);
  }

  // Of a large tensor, each rank adds up one slice.
  at::Tensor sum() const {
    if (has_all_bytes()) {
      std::vector<at::Tensor> terms;
      for (const Contribution& each : all) terms.push_back(each.view(each.bytes));
      return add_in_order(terms);
    }
    const at::Tensor flat = own_.bytes.view(own_.type);
    std::vector<int64_t> sizes;
    for (const auto& slice : flat.tensor_split(control_->size())) sizes.push_back(slice.numel());
    const int64_t mine = sizes[control_->rank()];
    const at::Tensor terms = flat.new_empty({control_->size(), mine});
    control_->host().all_to_all(terms.view({-1}), std::vector(sizes.size(), mine), flat, sizes)();
    return at::cat(control_->host().gather(add_in_order(terms.unbind()), sizes)).view(own_.shape);
  }

  at::Tensor tensor_of(int root) const {
    const Contribution& theirs = all[root];
    if (theirs.bytes.defined()) return theirs.view(theirs.bytes);
    const at::Tensor bytes =
        own_.bytes.defined() ? own_.bytes : at::empty({theirs.nbytes()}, at::kByte);
    control_->host().broadcast(bytes, root)();
    return theirs.view(bytes);
  }

  // `on_host()` gives the result, unless the process is alone.
  at::Tensor finish(const std::function<at::Tensor()>& on_host) const {
    at::Tensor result = control_ ? on_host() : tensor_.detach().clone(at::MemoryFormat::Contiguous);
    if (tensor_.defined()) result = transport_internal::move_to(result, tensor_.device());
    result = result.variable_data();
    // A detached result would quietly train on a part of the gradient.
    if (records_ && tensor_.requires_grad() &&
        torch::autograd::isDifferentiableType(result.scalar_type())) {
      torch::autograd::set_history(
          result,
          base_internal::make_node<torch::autograd::Error>(
              call_ + " has no gradient. Pass it tensor.detach(), or use dp::all_reduce or " +
                  "dp::all_gather inside the wrapper's function",
              torch::autograd::collect_next_edges(tensor_)));
    }
    return result;
  }

  // By rank.
  std::vector<Contribution> all;

 private:
  bool has_all_bytes() const {
    return std::ranges::all_of(all, &at::Tensor::defined, &Contribution::bytes);
  }

  internal::Control* const control_;
  const std::string call_;
  const at::Tensor& tensor_;
  const bool records_ = c10::GradMode::is_enabled();
  // Gloo's threads write to tensors outside the caller's inference mode.
  const c10::InferenceMode normal_{false};
  const base_internal::NoAutocast no_autocast_;
  std::unique_lock<std::recursive_mutex> held_;
  Contribution own_;
};

}  // namespace

at::Tensor ProcessGroup::all_reduce(const at::Tensor& tensor) const {
  if (tensor.defined() && tensor.scalar_type() == at::kBool)
    return all_reduce(tensor.to(at::kLong));
  const TensorExchange exchange(*this, "ProcessGroup::all_reduce()", tensor, /*sends=*/true);
  const auto& all = exchange.all;
  for (size_t other = 0; other < all.size(); ++other) {
    exchange.require_dense(other);
    if (all[other].type != all[0].type || all[other].shape != all[0].shape)
      exchange.refuse(0, other, "They must agree, so sum over the rows first");
  }
  return exchange.finish([&] { return exchange.sum(); });
}

at::Tensor ProcessGroup::all_gather(const at::Tensor& tensor) const {
  const TensorExchange exchange(*this, "ProcessGroup::all_gather(tensor)", tensor, /*sends=*/true);
  const auto& all = exchange.all;
  // As in torch::cat, the shape [0] stands for no rows of any kind.
  const auto is_blank = [](const Contribution& each) {
    return each.shape == std::vector<int64_t>{0};
  };
  const size_t first = (std::ranges::find_if_not(all, is_blank) - all.begin()) % all.size();
  Contribution whole = all[first];
  for (size_t other = 0; other < all.size(); ++other) {
    const Contribution& theirs = all[other];
    exchange.require_dense(other);
    base_internal::require(!theirs.shape.empty(),
                           "ProcessGroup::all_gather() joins along axis 0, but rank ", other,
                           " passed a 0-d tensor; unsqueeze it first");
    if (other == first || is_blank(theirs)) continue;
    if (theirs.type != whole.type ||
        at::IntArrayRef(theirs.shape).slice(1) != at::IntArrayRef(whole.shape).slice(1))
      exchange.refuse(first, other, "They may differ only in the length of axis 0");
    whole.shape[0] += theirs.shape[0];
  }
  return exchange.finish([&] { return whole.view(at::cat(exchange.gather())); });
}

at::Tensor ProcessGroup::broadcast(const at::Tensor& tensor, int root) const {
  const TensorExchange exchange(*this, c10::str("ProcessGroup::broadcast() from rank ", root),
                                tensor, /*sends=*/rank() == root);
  base_internal::require(root >= 0 && root < size(), "ProcessGroup::broadcast() got the root ",
                         root, "; in a group of ", size(), " it must be from 0 to ", size() - 1);
  exchange.require_dense(root);
  return exchange.finish([&] { return exchange.tensor_of(root); });
}

}  // namespace tutti::dp
