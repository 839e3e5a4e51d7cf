#include "tutti/dp/internal/joining/store.h"

#include <c10/util/StringUtil.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include <algorithm>
#include <cstdlib>
#include <exception>
#include <future>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "tutti/dp/internal/joining/background.h"
#include "tutti/dp/internal/joining/job_identity.h"
#include "tutti/dp/internal/joining/listen_address.h"
#include "tutti/dp/internal/joining/roll_call.h"
#include "tutti/dp/internal/joining/sockets.h"
#include "tutti/dp/internal/joining/wait_log.h"
#include "tutti/internal/base/errors.h"

namespace tutti::dp::internal {
namespace {

constexpr std::chrono::milliseconds kDialPatience(2000);
constexpr std::chrono::milliseconds kLongestRedial(250);

// One rank's way into the job. All its steps share one time-out.
class Joining {
 public:
  Joining(LaunchEnvironment environment, std::chrono::milliseconds timeout)
      : environment_(std::move(environment)),
        job_(identify_job(std::getenv, /*by_arguments=*/!environment_.is_given)),
        host_(environment_.address == "localhost" ? "127.0.0.1" : environment_.address),
        timeout_(timeout),
        deadline_(std::chrono::steady_clock::now() + timeout) {}

  Membership run() const {
    while (true) {
      try {
        return attempt();
      } catch (const StoreLeft& error) {
        if (std::chrono::steady_clock::now() > deadline_) throw unreachable(error.what());
      }
    }
  }

  std::runtime_error unreachable(const std::string& cause) const {
    return std::runtime_error(c10::str(
        "rank ", environment_.rank, " cannot reach rank 0 at ", where(), " (", cause, "); check ",
        environment_.is_given ? "that address" : "MASTER_ADDR and MASTER_PORT",
        ", and that rank 0 is running"));
  }

 private:
  Membership attempt() const {
    auto store = hosts_store() ? host_store() : nullptr;
    const Route route = wait_for_store();
    if (!store) store = connect_to(route.to);
    const auto side_store = connect_to(route.to);

    const Roll roll = meet(*store, route);
    std::vector<Route> routes;
    for (const auto& note : roll.notes) routes.push_back(parse_route(note));
    return {.store = c10::make_intrusive<c10d::PrefixStore>(roll.prefix, store),
            .side_store = c10::make_intrusive<c10d::PrefixStore>(roll.prefix, side_store),
            .rank = environment_.rank,
            .size = environment_.size,
            .timeout = timeout_,
            .address = listen_address(routes, environment_.rank),
            .call = call()};
  }

  const char* call() const { return environment_.is_given ? kJoin : kFromEnvironment; }
  const char* port_name() const { return environment_.is_given ? "port" : "MASTER_PORT"; }
  std::string where() const { return c10::str(host_, ":", environment_.port); }
  bool hosts_store() const { return environment_.rank == 0 && !environment_.agent_store; }
  bool is_private() const { return is_loopback(host_) && !environment_.several_machines; }

  c10::intrusive_ptr<c10d::TCPStore> host_store() const {
    try {
      return open_store(host_, environment_.port,
                        is_private() ? StoreRole::kHostHereOnly : StoreRole::kHost, timeout_);
    } catch (const std::exception& error) {
      throw std::runtime_error(c10::str(
          "rank 0 cannot listen on ", where(), " (", base_internal::message_of(error),
          "); if the port is in use, ",
          environment_.is_given ? "give each living group its own" : "set MASTER_PORT to another"));
    }
  }

  // TCPStore would wait too, but it does not tell which route it took.
  Route wait_for_store() const {
    Reminder reminder;
    for (std::chrono::milliseconds pause(5);; pause = std::min(2 * pause, kLongestRedial)) {
      try {
        return dial(host_, environment_.port, kDialPatience);
      } catch (const std::runtime_error& error) {
        if (std::chrono::steady_clock::now() > deadline_) throw unreachable(error.what());
        if (reminder.is_due()) {
          reminder.log(environment_.rank, c10::str("rank 0 at ", where(), " (", error.what(), ")"),
                       call());
        }
      }
      std::this_thread::sleep_for(pause);
    }
  }

  c10::intrusive_ptr<c10d::TCPStore> connect_to(const std::string& address) const {
    try {
      return open_store(address, environment_.port, StoreRole::kClient, timeout_);
    } catch (const std::exception& error) {
      throw unreachable(base_internal::message_of(error));
    }
  }

  Roll meet(c10d::Store& store, const Route& route) const {
    const Attendee attendee{.rank = environment_.rank,
                            .size = environment_.size,
                            .job = job_,
                            .store_is_reused = environment_.agent_store,
                            .note = format_route(route),
                            .call = call()};
    try {
      return call_roll(store, attendee, deadline_);
    } catch (const OtherJob& error) {
      throw std::runtime_error(
          c10::str("rank ", environment_.rank, " found another job at ", where(), ": ",
                   error.what(), ". Give each job its own ", port_name(),
                   ". If they are one job, set TUTTI_JOB_ID to the same text on all its ranks"));
    } catch (const StoreLeft&) {
      throw;
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(
          c10::str("rank ", environment_.rank, " could not meet all ", environment_.size,
                   " ranks within ", timeout_.count() / 1000.0, " s: ", error.what(),
                   ". Check that each one started, with a rank of its own and the same size",
                   hosts_store() && is_private()
                       ? c10::str(". Other machines cannot reach ", host_, "; if the job has any, ",
                                  environment_.is_given ? "pass" : "set MASTER_ADDR to",
                                  " this machine's address")
                       : ""));
    }
  }

  LaunchEnvironment environment_;
  JobIdentity job_;
  std::string host_;
  std::chrono::milliseconds timeout_;
  std::chrono::steady_clock::time_point deadline_;
};

}  // namespace

c10::intrusive_ptr<c10d::TCPStore> open_store(const std::string& host, uint16_t port,
                                              StoreRole role, std::chrono::milliseconds timeout) {
  c10d::TCPStoreOptions options;
  options.port = port;
  options.timeout = timeout;
  options.waitWorkers = false;
  options.isServer = role != StoreRole::kClient;
  // Left to itself, TCPStore listens on every interface.
  if (role == StoreRole::kHostHereOnly) {
    const Listener listener = listen_on(host, port);
    options.masterListenFd = listener.socket;
    options.port = listener.port;
  }
  return c10::make_intrusive<c10d::TCPStore>(host, options);
}

Membership join_store(const LaunchEnvironment& environment, std::chrono::milliseconds timeout) {
  const Joining joining(environment, timeout);
  // A TCPStore waits for ever if its host has frozen. The margin lets a step name a better cause.
  auto membership = in_background([joining] { return joining.run(); });
  if (membership.wait_for(timeout + kDialPatience + 2 * kLongestRedial) !=
      std::future_status::ready) {
    throw joining.unreachable("it does not answer");
  }
  return membership.get();
}

}  // namespace tutti::dp::internal
