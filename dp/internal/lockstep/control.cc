#include "tutti/dp/internal/lockstep/control.h"

#include <ATen/Functions.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <set>
#include <stdexcept>
#include <thread>
#include <utility>

#include "tutti/dp/internal/joining/membership.h"
#include "tutti/dp/internal/joining/store_text.h"
#include "tutti/dp/internal/joining/wait_log.h"
#include "tutti/dp/internal/transports/c10d_communicator.h"
#include "tutti/dp/internal/transports/nccl.h"
#include "tutti/dp/internal/transports/shared_group.h"
#include "tutti/internal/base/errors.h"

namespace tutti::dp::internal {
namespace {

using State = Control::State;

thread_local bool is_worker_thread = false;

bool go_together(const Control::Header& a, const Control::Header& b) {
  if (a.state == State::kIdle) return b.state != State::kCall;
  if (b.state == State::kIdle) return a.state != State::kCall;
  if (std::minmax(a.state, b.state) == std::minmax(State::kOverlap, State::kEnd)) return true;
  return a.state == b.state && a.what == b.what;
}

// Only for reading.
at::Tensor viewed_as_tensor(const std::string& bytes) {
  return at::from_blob(const_cast<char*>(bytes.data()), {std::ssize(bytes)}, at::kByte);
}

// What each rank is at, with the ranks that agree named together.
std::string describe_calls(const std::vector<std::string>& calls) {
  std::string text;
  for (size_t rank = 0; rank < calls.size(); ++rank) {
    size_t last = rank;
    while (last + 1 < calls.size() && calls[last + 1] == calls[rank]) ++last;
    text += c10::str(rank == 0 ? "" : ", and ",
                     last == rank ? c10::str("rank ", rank, " is")
                                  : c10::str("ranks ", rank, " to ", last, " are"),
                     " at ", calls[rank]);
    rank = last;
  }
  return text;
}

}  // namespace

Control::Control(const Membership& membership)
    : membership_(std::make_unique<Membership>(membership)),
      payload_bytes_(std::min(1024, 8192 / membership.size) * sizeof(int64_t)),
      wait_log_(std::make_unique<WaitLog>(membership.side_store, rank(), size())) {
  membership_->nccl_groups = std::make_shared<OpenGroups>();
  const WaitLog::Scope waiting(*wait_log_, membership.call);
  host_ = make_gloo_group(next_membership());
  if (auto shared = share_memory()) first_host_ = std::exchange(host_, std::move(shared));
}

Control::~Control() = default;

int Control::rank() const { return membership_->rank; }
int Control::size() const { return membership_->size; }
OpenGroups& Control::nccl_groups() { return *membership_->nccl_groups; }

// Each c10d group needs keys of its own.
Membership Control::next_membership() {
  auto next = *membership_;
  next.store = c10::make_intrusive<c10d::PrefixStore>(std::to_string(groups_++), next.store);
  return next;
}

std::unique_ptr<Communicator> Control::share_memory() {
  return make_shared_group(*membership_,
                           [&](const std::string& own) { return gather_in_step(own); });
}

void Control::mark_worker_thread() { is_worker_thread = true; }

std::unique_lock<std::recursive_mutex> Control::hold() {
  process_.check("the process group");
  if (!is_worker_thread) return std::unique_lock(mutex_);
  std::unique_lock held(mutex_, std::try_to_lock);
  if (held) return held;
  throw std::logic_error(
      "a replica cannot use the process group while a call of that group is running. Use "
      "dp::all_reduce, dp::all_gather or dp::barrier there");
}

Control::Messages Control::exchange(Header own, const std::string& what,
                                    const std::exception_ptr& failure, const at::Tensor& payload) {
  const WaitLog::Scope waiting(*wait_log_, what);
  own.what = static_cast<int64_t>(std::hash<std::string>()(what));
  if (failure) own.state = State::kFailed;
  own.has_payload = payload.defined() ? 1 : 0;
  ++exchanges_;
  meetings_ = 0;
  // Gloo's threads write to these tensors outside the caller's inference mode.
  const c10::InferenceMode normal(false);
  constexpr int64_t kHeaderBytes = sizeof(Header);
  const auto sent = at::zeros({kHeaderBytes + payload_bytes_}, at::kByte);
  std::memcpy(sent.data_ptr(), &own, sizeof(Header));
  if (payload.defined()) sent.narrow(0, kHeaderBytes, payload.numel()).copy_(payload);
  const auto all = at::empty({size(), sent.numel()}, at::kByte);
  host_->all_gather(all.view({-1}), sent)();
  Messages messages{.headers = std::vector<Header>(size()), .payloads = all.slice(1, kHeaderBytes)};
  auto& headers = messages.headers;
  for (int other = 0; other < size(); ++other)
    std::memcpy(&headers[other], all[other].data_ptr(), sizeof(Header));

  const auto failed = std::ranges::find(headers, State::kFailed, &Header::state);
  if (failed != headers.end()) {
    const auto texts = gather_in_step(failure ? base_internal::message_of(failure) : "");
    if (failure) std::rethrow_exception(failure);
    const auto culprit = failed - headers.begin();
    throw std::runtime_error(c10::str("rank ", culprit, " failed: ", texts[culprit]));
  }
  const auto busy =
      std::ranges::find_if(headers, [](const Header& each) { return each.state != State::kIdle; });
  if (busy == headers.end() ||
      std::ranges::all_of(headers, [&](const Header& each) { return go_together(*busy, each); })) {
    return messages;
  }
  const auto calls = describe_calls(gather_in_step(what));
  throw std::runtime_error(c10::str(
      "the ranks must make the same calls, but ", calls,
      calls.find("BatchNorm") != std::string::npos
          ? ". If they take different branches through BatchNorm layers, set Options::batch_norm "
            "to dp::BatchNorm::kPerShard"
          : ". Make them in one order, from one thread, and also for an empty batch"));
}

std::vector<std::string> Control::gather_in_step(const std::string& bytes) {
  std::vector<int64_t> sizes;
  const auto own = at::full({1}, std::ssize(bytes), at::kLong);
  for (const auto& each : host_->gather(own, std::vector<int64_t>(size(), 1)))
    sizes.push_back(each.item<int64_t>());
  std::vector<std::string> result;
  for (const auto& part : host_->gather(viewed_as_tensor(bytes), sizes))
    result.emplace_back(static_cast<const char*>(part.data_ptr()), part.numel());
  return result;
}

std::vector<std::string> Control::all_gather(const std::string& what, const std::string& bytes) {
  const auto payload = std::ssize(bytes) <= payload_bytes_ ? viewed_as_tensor(bytes) : at::Tensor();
  const auto [headers, payloads] = exchange({.bytes = std::ssize(bytes)}, what, nullptr, payload);
  if (std::ranges::find(headers, 0, &Header::has_payload) != headers.end()) {
    const WaitLog::Scope waiting(*wait_log_, what);
    return gather_in_step(bytes);
  }
  std::vector<std::string> result;
  for (int other = 0; other < size(); ++other) {
    result.emplace_back(static_cast<const char*>(payloads[other].data_ptr()), headers[other].bytes);
  }
  return result;
}

// Through the store, since Gloo cannot give up on a rank and go on.
std::vector<std::optional<std::string>> Control::gather_from_those_present(
    const std::string& bytes) {
  auto& store = *membership_->store;
  const auto key = [&](int owner) {
    return c10::str("present/", groups_, "/", exchanges_, "/", meetings_, "/", owner);
  };
  store.set(key(rank()), bytes);

  std::vector<std::optional<std::string>> result(size());
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(3);
  while (true) {
    for (int other = 0; other < size(); ++other) {
      if (result[other]) continue;
      if (auto text = read_text(store, key(other)); !text.empty()) result[other] = std::move(text);
    }
    if (std::ranges::all_of(result, [](const auto& each) { return each.has_value(); })) break;
    if (std::chrono::steady_clock::now() > deadline) {
      // A rank that comes later must not read what may be out of date by then.
      store.set(key(rank()), std::vector<uint8_t>());
      return result;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  ++meetings_;
  return result;
}

void Control::logged(const char* what, const Communicator::Wait& wait) {
  const WaitLog::Scope waiting(*wait_log_, what);
  wait();
}

std::unique_ptr<Communicator> Control::connect(c10::Device device) {
  const std::string what = "the connection of a device";
  const auto cards = all_gather(what, nccl_identity(device));
  const WaitLog::Scope waiting(*wait_log_, what);
  const std::set<std::string> distinct(cards.begin(), cards.end());
  if (distinct.size() < cards.size() || distinct.contains("")) {
    if (device.is_cuda() && rank() == 0) {
      TORCH_WARN("Not every rank has a GPU of its own, so gradients travel through the host.");
    }
    auto shared = first_host_ ? share_memory() : nullptr;
    return shared ? std::move(shared) : make_gloo_group(next_membership());
  }
  auto communicator = make_nccl_group(next_membership(), device);
  // NCCL connects in its first operation, which blocks until all ranks are there.
  communicator->reduce(at::zeros({1}, device))();
  return communicator;
}

}  // namespace tutti::dp::internal
