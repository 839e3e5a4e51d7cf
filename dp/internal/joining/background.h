#pragma once

#include <future>
#include <thread>
#include <utility>

namespace tutti::dp::internal {

// Runs `call` on a thread of its own. Unlike std::async, it lets the caller give up on the result:
// some of c10d's calls outlast their time-out, and none can be cancelled. So `call` must own all
// that it uses.
template <class Call>
auto in_background(Call call) {
  std::promise<decltype(call())> promise;
  auto result = promise.get_future();
  std::thread([promise = std::move(promise), call = std::move(call)]() mutable {
    try {
      // What `call` owns is released before the caller goes on.
      auto value = Call(std::move(call))();
      promise.set_value(std::move(value));
    } catch (...) {
      promise.set_exception(std::current_exception());
    }
  }).detach();
  return result;
}

}  // namespace tutti::dp::internal
