#include "tutti/dp/internal/communicators/peers.h"

#include <ATen/Functions.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "tutti/internal/base/errors.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {
namespace {

enum State : int64_t { kBegin, kGather, kEnd, kIdle, kFailed };

int64_t hash_of(const std::string& text) {
  return static_cast<int64_t>(std::hash<std::string>()(text));
}

}  // namespace

struct Peers::Header {
  State state;
  int64_t what = 0;
  int64_t rows = 0;
  int64_t bytes = 0;
  int64_t has_payload = 0;
};

Peers::Peers(ProcessGroup group, c10::Device device)
    : group_(std::move(group)),
      device_(device),
      bulk_(group_.connect(device)),
      activations_(group_.connect(device)),
      payload_bytes_(std::min(1024, 8192 / group_.size()) * sizeof(int64_t)) {}

std::vector<Peers::Header> Peers::exchange(Header own, const std::string& what,
                                           const std::exception_ptr& failure,
                                           const at::Tensor& small) try {
  own.what = hash_of(what);
  if (failure) own.state = kFailed;
  own.has_payload = small.defined() ? 1 : 0;
  std::vector<Header> headers(group_.size(), Header{});
  {
    const c10::InferenceMode normal(false);
    constexpr int64_t kHeaderBytes = sizeof(Header);
    const auto all = at::zeros({group_.size(), kHeaderBytes + payload_bytes_}, at::kByte);
    payloads_ = all.slice(1, kHeaderBytes);
    std::memcpy(all[group_.rank()].data_ptr(), &own, sizeof(Header));
    if (small.defined()) payloads_[group_.rank()].narrow(0, 0, small.numel()).copy_(small);
    host().reduce({all.view({-1}).view(at::kLong)})();
    for (int rank = 0; rank < group_.size(); ++rank)
      std::memcpy(&headers[rank], all[rank].data_ptr(), sizeof(Header));
  }

  const auto failed = std::ranges::find(headers, kFailed, &Header::state);
  if (failed != headers.end()) {
    const auto messages = group_.all_gather(failure ? base_internal::message_of(failure) : "");
    if (failure) std::rethrow_exception(failure);
    const auto rank = failed - headers.begin();
    throw std::runtime_error(c10::str("rank ", rank, " failed: ", messages[rank]));
  }
  const auto busy = [](const Header& header) { return header.state != kIdle; };
  const auto first = std::ranges::find_if(headers, busy);
  const auto other = std::find_if(first, headers.end(), [&](const Header& header) {
    return busy(header) && (header.state != first->state || header.what != first->what);
  });
  if (other != headers.end()) {
    const auto doing = group_.all_gather(what);
    const auto a = first - headers.begin();
    const auto b = other - headers.begin();
    throw std::runtime_error(
        c10::str("the ranks must make the same calls, but rank ", a, " is at ", doing[a],
                 " and rank ", b, " at ", doing[b],
                 ". If they take different branches through BatchNorm layers, set "
                 "Options::batch_norm to dp::BatchNorm::kPerShard"));
  }
  return headers;
} catch (...) {
  ended_ = failure ? failure : std::current_exception();
  std::rethrow_exception(ended_);
}

std::vector<int64_t> Peers::begin(const std::string& what, int64_t rows,
                                  const std::exception_ptr& failure) {
  ended_ = nullptr;
  idle_ = rows == 0;
  gathered_ = false;
  std::vector<int64_t> result;
  for (const auto& header : exchange({.state = kBegin, .rows = rows}, what, failure)) {
    result.push_back(header.rows);
  }
  return result;
}

at::Tensor Peers::gather_bytes(const std::vector<Header>& headers, const at::Tensor& own) {
  if (std::ranges::all_of(headers, [](const Header& header) {
        return header.bytes == 0 || header.has_payload != 0;
      })) {
    std::vector<at::Tensor> parts;
    for (int rank = 0; rank < group_.size(); ++rank)
      parts.push_back(payloads_[rank].narrow(0, 0, headers[rank].bytes));
    return transport_internal::move_to(at::cat(parts), device_);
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
  if (own.defined()) all.narrow(0, offset, own.numel()).copy_(own);
  activations_->reduce({all})();
  return all;
}

Gathered Peers::gather(const std::string& what, const at::Tensor& rows) {
  if (ended_) std::rethrow_exception(ended_);
  gathered_ = true;
  const auto own =
      transport_internal::move_to(rows, device_).contiguous().view({-1}).view(at::kByte);
  const auto headers =
      exchange({.state = kGather, .rows = rows.size(0), .bytes = own.numel()}, what, nullptr,
               own.is_cpu() && own.numel() <= payload_bytes_ ? own : at::Tensor());
  Gathered result;
  auto shape = rows.sizes().vec();
  shape[0] = 0;
  for (int rank = 0; rank < group_.size(); ++rank) {
    if (rank == group_.rank()) result.offset = shape[0];
    shape[0] += headers[rank].rows;
  }
  result.all = gather_bytes(headers, own).view(rows.scalar_type()).view(shape);
  return result;
}

void Peers::end(const std::exception_ptr& failure) {
  if (ended_) std::rethrow_exception(ended_);
  while (true) {
    const auto headers = exchange({.state = idle_ ? kIdle : kEnd}, "the end of the call", failure);
    if (std::ranges::find(headers, kGather, &Header::state) == headers.end()) return;
    gather_bytes(headers, {});
  }
}

}  // namespace tutti::dp::internal
