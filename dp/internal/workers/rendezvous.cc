#include "tutti/dp/internal/workers/rendezvous.h"

#include <algorithm>
#include <utility>

#include "tutti/dp/internal/workers/intercept.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {

Rendezvous::Rendezvous(std::vector<size_t> replicas, const RendezvousOptions& options)
    : replicas_(std::move(replicas)),
      options_(options),
      places_(replicas_.size()),
      posts_(replicas_.size()) {}

Piece Rendezvous::meet(size_t member, std::string what, Piece piece, const Combine& combine) {
  if (options_.obstacle) {
    throw std::logic_error(what + " needs the whole batch at once, which " + options_.obstacle);
  }
  // After a failure the first member may still be reading what this one posted.
  if (failed_) throw Released();
  auto& own = places_[member];
  if (options_.script) {
    const auto& [logged, result] = options_.script->results.at(own.round++);
    if (logged != what) throw std::logic_error(what + " was not part of the call");
    return {transport_internal::move_to(result.tensor, piece.tensor.device()).clone(),
            result.number};
  }
  own.what = std::move(what);
  own.piece = std::move(piece);
  const int64_t round = ++own.round;
  needs_all_ = true;
  waiter_.notify();

  // The first member always combines, so that autograd's order of nodes repeats from run to run.
  if (member == 0) {
    for (size_t other = 1; other < places_.size(); ++other) {
      const auto& place = places_[other];
      waiter_.wait([&] { return failed_ || place.round == round || place.left; });
      if (failed_) throw Released();
      if (place.round != round || place.what != own.what) disagree(0, other, place.round != round);
    }
    std::vector<Piece> pieces;
    for (auto& place : places_) pieces.push_back(std::move(place.piece));
    // These writes are not the function's.
    const c10::impl::ExcludeDispatchKeyGuard unseen(kInterceptKey);
    combine(pieces);
    if (MeetingLog* log = options_.log; log && log->is_open)
      log->results.emplace_back(own.what,
                                Piece{pieces[0].tensor.detach().clone(), pieces[0].number});
    for (size_t i = 0; i < pieces.size(); ++i) places_[i].piece = std::move(pieces[i]);
    finished_round_ = round;
    waiter_.notify();
  } else {
    waiter_.wait([&] { return failed_ || finished_round_ == round || places_[0].left; });
    if (failed_) throw Released();
    if (finished_round_ != round) disagree(member, 0, true);
  }
  return std::move(own.piece);
}

void Rendezvous::post(size_t member, Piece piece, const Combine& combine) {
  posts_[member] = std::move(piece);
  places_[member].has_posted = true;
  if (++posted_ < posts_.size()) return;
  const c10::impl::ExcludeDispatchKeyGuard unseen(kInterceptKey);
  combine(posts_);
  posts_combined_ = true;
  waiter_.notify();
}

Piece Rendezvous::collect(size_t member) {
  needs_all_ = true;
  waiter_.notify();
  auto stray = places_.end();
  waiter_.wait([&] {
    stray = std::ranges::find_if(places_, [&](const Place& place) {
      return place.round > finished_round_ && !place.has_posted;
    });
    return failed_ || posts_combined_ || stray != places_.end();
  });
  if (failed_) throw Released();
  if (!posts_combined_) disagree(stray - places_.begin(), member, /*other_left=*/true);
  return std::move(posts_[member]);
}

void Rendezvous::pause_until(const std::function<bool()>& done) {
  const auto is_meeting = [&](const Place& place) { return place.round > finished_round_; };
  waiter_.wait(
      [&] { return done() || failed_ || queued_ > 0 || std::ranges::any_of(places_, is_meeting); });
}

void Rendezvous::wait_for_lane(const std::vector<size_t>& before, size_t lanes) {
  const auto is_running = [&](size_t member) { return !places_[member].left; };
  const auto may_run = [&] {
    return failed_ || needs_all_ || std::cmp_less(std::ranges::count_if(before, is_running), lanes);
  };
  if (!may_run()) {
    ++queued_;
    waiter_.notify();
    waiter_.wait(may_run);
    --queued_;
  }
  if (failed_) throw Released();
}

void Rendezvous::disagree(size_t member, size_t other, bool other_left) const {
  throw std::logic_error(c10::str(
      "the replicas must call the same collectives, but replica ", replicas_[member], " is at ",
      places_[member].what, " and replica ", replicas_[other],
      other_left ? " has finished" : " at " + places_[other].what,
      ". If they take different branches through BatchNorm layers, set Options::batch_norm to "
      "dp::BatchNorm::kPerShard"));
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
