#include "tutti/dp/internal/workers/rendezvous.h"

#include <ATen/Functions.h>

#include <utility>

#include "tutti/dp/internal/tensors/fan_out.h"
#include "tutti/dp/internal/workers/context.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {
namespace {

constexpr const char* kPerShard = "set Options::batch_norm to dp::BatchNorm::kPerShard";

}  // namespace

Rendezvous::Rendezvous(std::vector<size_t> replicas, const RendezvousOptions& options)
    : replicas_(std::move(replicas)), options_(options), places_(replicas_.size()) {}

Gathered Rendezvous::gather(size_t member, std::string what, const at::Tensor& rows) {
  if (options_.obstacle) {
    throw std::logic_error(what + " needs the whole batch at once, which " + options_.obstacle);
  }
  // After a failure the first member may still be reading what this one posted.
  if (failed_) throw Released();
  auto& own = places_[member];
  own.what = std::move(what);
  own.rows = rows;
  const int64_t round = ++own.round;
  waiter_.notify();

  // The first member always combines, so that autograd's order of nodes repeats from run to run.
  if (member == 0) {
    for (size_t other = 1; other < places_.size(); ++other) {
      const auto& place = places_[other];
      waiter_.wait([&] { return failed_ || place.round == round || place.left; });
      if (failed_) throw Released();
      if (place.round != round || place.what != own.what) disagree(0, other, place.round != round);
    }
    combine();
    finished_round_ = round;
    waiter_.notify();
  } else {
    waiter_.wait([&] { return failed_ || finished_round_ == round || places_[0].left; });
    if (failed_) throw Released();
    if (finished_round_ != round) disagree(member, 0, true);
  }
  return std::move(own.result);
}

void Rendezvous::combine() {
  std::vector<at::Tensor> parts;
  std::vector<c10::Device> devices;
  for (auto& place : places_) {
    devices.push_back(place.rows.device());
    parts.push_back(transport_internal::move_to(std::exchange(place.rows, {}), devices[0]));
  }
  Gathered whole{.all = at::cat(parts)};
  if (options_.rank_gathers) {
    whole = options_.rank_gathers->gather(places_[0].what, whole.all);
  } else if (options_.peers) {
    whole = options_.peers->gather(places_[0].what, whole.all);
  }
  if (whole.all.requires_grad()) {
    whole.all.register_hook([](const at::Tensor&) {
      if (!ReplicaContext::current()) return;
      throw std::logic_error(
          c10::str("under forward() or apply(), a replica cannot differentiate through a "
                   "collective by itself. "
                   "Take that gradient outside the call or under backward(), or for BatchNorm ",
                   kPerShard));
    });
  }
  const auto copies = fan_out(whole.all, devices, /*own_memory=*/true);
  for (size_t member = 0; member < places_.size(); ++member) {
    places_[member].result = {.all = copies[member], .offset = whole.offset};
    whole.offset += parts[member].size(0);
  }
}

void Rendezvous::disagree(size_t member, size_t other, bool other_left) const {
  throw std::logic_error(
      c10::str("the replicas must call the same collectives, but replica ", replicas_[member],
               " is at ", places_[member].what, " and replica ", replicas_[other],
               other_left ? " has finished" : " at " + places_[other].what,
               ". If they take different branches through BatchNorm layers, ", kPerShard));
}

void Rendezvous::leave(size_t member) {
  places_[member].left = true;
  waiter_.notify();
}

void Rendezvous::fail() {
  failed_ = true;
  waiter_.notify();
}

}  // namespace tutti::dp::internal
