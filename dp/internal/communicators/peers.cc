#include "tutti/dp/internal/communicators/peers.h"

#include <ATen/Functions.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <utility>

#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {

using Header = Control::Header;

Peers::Peers(ProcessGroup group, c10::Device device)
    : group_(std::move(group)),
      wrapper_(control().next_wrapper()),
      device_(device),
      bulk_(control().connect(device)),
      activations_(control().connect(device)) {}

Control::Messages Peers::exchange(const Header& own, const std::string& what,
                                  const std::exception_ptr& failure,
                                  const at::Tensor& payload) try {
  return control().exchange(own, what, failure, payload);
} catch (...) {
  ended_ = failure ? failure : std::current_exception();
  std::rethrow_exception(ended_);
}

std::vector<int64_t> Peers::begin(const std::string& what, int64_t rows,
                                  const std::exception_ptr& failure) {
  ended_ = nullptr;
  idle_ = rows == 0;
  gathered_ = false;
  const auto messages =
      exchange({.number = rows}, c10::str("wrapper ", wrapper_, "'s ", what), failure);
  std::vector<int64_t> result;
  for (const auto& header : messages.headers) result.push_back(header.number);
  return result;
}

at::Tensor Peers::gather_bytes(const Control::Messages& messages, const at::Tensor& own) {
  const auto& headers = messages.headers;
  if (std::ranges::all_of(headers, [](const Header& header) {
        return header.bytes == 0 || header.has_payload != 0;
      })) {
    std::vector<at::Tensor> parts;
    for (int rank = 0; rank < group_.size(); ++rank)
      parts.push_back(messages.payloads[rank].narrow(0, 0, headers[rank].bytes));
    return at::cat(parts);
  }
  // A sum in which each rank fills only its own bytes is a gather.
  int64_t total = 0;
  int64_t offset = 0;
  for (int rank = 0; rank < group_.size(); ++rank) {
    if (rank == group_.rank()) offset = total;
    total += headers[rank].bytes;
  }
  const c10::InferenceMode normal(false);
  auto all = at::zeros({total}, at::TensorOptions(device_).dtype(at::kByte));
  if (own.defined())
    all.narrow(0, offset, own.numel()).copy_(transport_internal::move_to(own, device_));
  activations_->reduce({all})();
  return all;
}

Gathered Peers::gather(const std::string& what, const at::Tensor& rows) {
  if (ended_) std::rethrow_exception(ended_);
  gathered_ = true;
  const auto own = rows.resolve_conj().contiguous().view({-1}).view(at::kByte);
  const bool small = own.is_cpu() && own.numel() <= control().payload_bytes();
  const auto messages =
      exchange({.state = Control::State::kGather, .number = rows.size(0), .bytes = own.numel()},
               what, nullptr, small ? own : at::Tensor());
  Gathered result;
  auto shape = rows.sizes().vec();
  shape[0] = 0;
  for (int rank = 0; rank < group_.size(); ++rank) {
    if (rank == group_.rank()) result.offset = shape[0];
    const Header& header = messages.headers[rank];
    if (header.state == Control::State::kGather) shape[0] += header.number;
  }
  result.all = transport_internal::move_to(gather_bytes(messages, own), rows.device())
                   .view(rows.scalar_type())
                   .view(shape);
  return result;
}

int64_t Peers::end(const std::exception_ptr& failure, int64_t flags) {
  if (ended_) std::rethrow_exception(ended_);
  const auto state = idle_ ? Control::State::kIdle : Control::State::kEnd;
  while (true) {
    const auto messages =
        exchange({.state = state, .number = flags}, "the end of the call", failure);
    const auto& headers = messages.headers;
    if (std::ranges::find(headers, Control::State::kGather, &Header::state) == headers.end()) {
      for (const auto& header : headers) flags |= header.number;
      return flags;
    }
    gather_bytes(messages, {});
  }
}

}  // namespace tutti::dp::internal
