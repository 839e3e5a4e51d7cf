#include "tutti/dp/internal/lockstep/ranks.h"

#include <ATen/Functions.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <utility>

#include "tutti/dp/internal/tensors/buckets.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {
namespace {

using Header = Control::Header;

// Whether every rank's tensor came with its header.
bool is_complete(const std::vector<Header>& headers) {
  return std::ranges::all_of(
      headers, [](const Header& header) { return header.bytes == 0 || header.has_payload != 0; });
}

}  // namespace

Ranks::Ranks(ProcessGroup group, c10::Device device, Shards shards)
    : group_(std::move(group)), control_(control_of(group_)), device_(device), shards_(shards) {
  if (is_alone()) return;
  wrapper_ = control_->next_wrapper();
  bulk_ = control_->connect(device);
  activations_ = control_->connect(device);
}

Ranks& Ranks::alone() {
  static Ranks one({}, c10::kCPU, {});
  return one;
}

std::unique_lock<std::recursive_mutex> Ranks::hold() const {
  return is_alone() ? std::unique_lock<std::recursive_mutex>() : control_->hold();
}

std::vector<std::string> Ranks::all_gather(const std::string& what,
                                           const std::string& bytes) const {
  return is_alone() ? std::vector{bytes} : control_->all_gather(what, bytes);
}

void Ranks::share_failure(const std::string& what, const std::exception_ptr& failure) const {
  if (!is_alone()) control_->exchange({}, what, failure);
  if (failure) std::rethrow_exception(failure);
}

Control::Messages Ranks::exchange(const Header& own, const std::string& what,
                                  const std::exception_ptr& failure,
                                  const at::Tensor& payload) try {
  return control().exchange(own, what, failure, payload);
} catch (...) {
  ended_ = failure ? failure : std::current_exception();
  std::rethrow_exception(ended_);
}

std::vector<int64_t> Ranks::begin(const std::string& what, int64_t rows,
                                  const std::exception_ptr& failure) {
  if (is_alone()) {
    share_failure(what, failure);
    return {rows};
  }
  ended_ = nullptr;
  idle_ = rows == 0;
  exchanges_in_backward_ = false;
  committed_ = false;
  const auto messages =
      exchange({.number = rows}, c10::str("wrapper ", wrapper_, "'s ", what), failure);
  std::vector<int64_t> result;
  for (const auto& header : messages.headers) result.push_back(header.number);
  return result;
}

at::Tensor Ranks::gather_bytes(const Control::Messages& messages, const at::Tensor& own) {
  const auto& headers = messages.headers;
  if (is_complete(headers)) {
    std::vector<at::Tensor> parts;
    for (int rank = 0; rank < size(); ++rank)
      parts.push_back(messages.payloads[rank].narrow(0, 0, headers[rank].bytes));
    return at::cat(parts);
  }
  std::vector<int64_t> sizes;
  for (const Header& header : headers) sizes.push_back(header.bytes);
  return at::cat(activations_->gather(
      own.defined() ? transport_internal::move_to(own, device_)
                    : at::empty({0}, at::TensorOptions(device_).dtype(at::kByte)),
      sizes));
}

at::Tensor Ranks::sum_bytes(const Control::Messages& messages, const at::Tensor& own) {
  const auto& headers = messages.headers;
  const auto some = std::ranges::max_element(headers, {}, &Header::bytes);
  if (some->bytes == 0) return {};
  const auto type = static_cast<at::ScalarType>(some->number);
  const c10::InferenceMode normal(false);
  at::Tensor total;
  if (is_complete(headers)) {
    for (int rank = 0; rank < size(); ++rank) {
      if (headers[rank].bytes == 0) continue;
      const auto part = messages.payloads[rank].narrow(0, 0, some->bytes).clone().view(type);
      total = total.defined() ? total.add_(part) : part;
    }
    return total;
  }
  total = at::empty({some->bytes}, at::TensorOptions(device_).dtype(at::kByte));
  own.defined() ? total.copy_(transport_internal::move_to(own, device_)) : total.zero_();
  activations_->reduce(as_real(total.view(type)))();
  return total.view(type);
}

Control::Messages Ranks::post(Header own, const std::string& what, const at::Tensor& bytes) {
  if (ended_) std::rethrow_exception(ended_);
  own.bytes = bytes.defined() ? bytes.numel() : 0;
  const bool small = own.bytes > 0 && bytes.is_cpu() && own.bytes <= control().payload_bytes();
  return exchange(own, what, nullptr, small ? bytes : at::Tensor());
}

at::Tensor Ranks::sum(const std::string& what, const at::Tensor& tensor) {
  if (is_alone()) return tensor;
  const auto own = flat_bytes(tensor);
  const auto total = sum_bytes(
      post({.state = Control::State::kSum, .number = static_cast<int64_t>(tensor.scalar_type())},
           what, own),
      own);
  if (!total.defined()) return tensor.detach().clone();
  return transport_internal::move_to(total, tensor.device()).view(tensor.sizes());
}

Gathered Ranks::gather(const std::string& what, const at::Tensor& rows, int64_t number) {
  if (is_alone()) return {.all = rows, .numbers = {number}};
  const auto own = flat_bytes(rows);
  const auto messages =
      post({.state = Control::State::kGather, .number = rows.size(0), .extra = number}, what, own);
  Gathered result;
  auto shape = rows.sizes().vec();
  shape[0] = 0;
  for (int rank = 0; rank < size(); ++rank) {
    if (rank == this->rank()) result.offset = shape[0];
    const Header& header = messages.headers[rank];
    if (header.state != Control::State::kGather) continue;
    shape[0] += header.number;
    result.numbers.push_back(header.extra);
  }
  result.all = transport_internal::move_to(gather_bytes(messages, own), rows.device())
                   .view(rows.scalar_type())
                   .view(shape);
  return result;
}

bool Ranks::start_overlap(bool wait) {
  if (is_alone() || committed_ || (device_.is_cpu() && !wait)) return true;
  if (exchanges_in_backward_) return false;
  if (ended_) std::rethrow_exception(ended_);
  exchange({.state = Control::State::kOverlap}, "its first bucket of gradients", nullptr);
  committed_ = true;
  return true;
}

int64_t Ranks::end(const std::exception_ptr& failure, int64_t flags,
                   const std::function<void()>& catch_up) {
  if (is_alone()) {
    share_failure("", failure);
    return flags;
  }
  if (ended_) std::rethrow_exception(ended_);
  const auto state = idle_ ? Control::State::kIdle : Control::State::kEnd;
  while (true) {
    const auto messages =
        exchange({.state = state, .number = flags}, "the end of the call", failure);
    const auto& headers = messages.headers;
    const auto any = [&](Control::State wanted) {
      return std::ranges::find(headers, wanted, &Header::state) != headers.end();
    };
    if (any(Control::State::kGather)) {
      gather_bytes(messages, {});
    } else if (any(Control::State::kSum)) {
      sum_bytes(messages, {});
    } else if (any(Control::State::kOverlap)) {
      committed_ = true;
      catch_up();
    } else {
      for (const auto& header : headers) flags |= header.number;
      return flags;
    }
  }
}

}  // namespace tutti::dp::internal
