// LibTorch's CMake package defines it too.
#ifndef USE_C10D_GLOO
#define USE_C10D_GLOO
#endif

#include <c10/util/StringUtil.h>
#include <sched.h>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include <chrono>
#include <cstdlib>
#include <exception>
#include <future>
#include <stdexcept>
#include <string>
#include <thread>

#include "tutti/dp/internal/joining/background.h"
#include "tutti/dp/internal/joining/store_text.h"
#include "tutti/dp/internal/transports/c10d_communicator.h"
#include "tutti/dp/internal/transports/muted_output.h"
#include "tutti/internal/base/errors.h"
#include "tutti/internal/base/launcher.h"

namespace tutti::dp::internal {
namespace {

using Gloo = c10d::ProcessGroupGloo;

// Under this key, the ranks that could not connect say why.
constexpr const char* kGlooFailures = "gloo_failures";
constexpr std::chrono::milliseconds kFailurePoll(200);

std::string chosen_interfaces() {
  return base_internal::read_variable(std::getenv, "GLOO_SOCKET_IFNAME");
}

// On a thread of its own, whose policy Gloo's threads inherit.
c10::intrusive_ptr<Gloo> connect_gloo(const Membership& membership) {
  // Gloo's listener spins while another of its threads holds a connection. If it preempts that one,
  // an exchange takes a whole time slice. Batch threads preempt nobody when they wake.
  const sched_param no_priority{};
  sched_setscheduler(0, SCHED_BATCH, &no_priority);
  // Gloo greets on standard output, which belongs to the program's results.
  OutputFilter::mute_this_thread();
  c10::intrusive_ptr<Gloo::Options> options;
  if (chosen_interfaces().empty()) {
    options = Gloo::Options::create(membership.timeout);
    options->devices.push_back(
        Gloo::createDeviceForHostname(membership.address, c10d::getDefaultGlooLazyInit()));
  } else {
    options = Gloo::Options::create_default(membership.timeout);
  }
  return c10::make_intrusive<Gloo>(membership.store, membership.rank, membership.size, options);
}

// The first rank's failure, after adding `own` to the list. Empty if there is none.
std::string first_failure(const Membership& membership, const std::string& own,
                          std::chrono::steady_clock::time_point deadline) {
  auto list = in_background([store = membership.side_store, own] {
    if (!own.empty()) append_line(*store, kGlooFailures, own + '\0');
    return read_text(*store, kGlooFailures);
  });
  if (list.wait_until(deadline) != std::future_status::ready) return own;
  try {
    const std::string text = list.get();
    return text.substr(0, text.find('\0'));
  } catch (const std::exception&) {
    return own.empty() ? "the store on rank 0's machine has closed" : own;
  }
}

[[noreturn]] void give_up(const Membership& membership, const std::string& failure) {
  *membership.broken = true;
  // The store may end with rank 0, so the others get time to read the cause.
  if (membership.rank == 0) std::this_thread::sleep_for(3 * kFailurePoll);
  throw std::runtime_error(
      c10::str("the ranks cannot connect to each other: ", failure,
               ". Check that all are running and that no firewall parts their machines, or set "
               "GLOO_SOCKET_IFNAME to an interface at which the other machines can be reached"));
}

[[noreturn]] void fail_here(const Membership& membership, const std::string& cause) {
  const std::string interfaces = chosen_interfaces();
  const auto own = c10::str(
      "rank ", membership.rank, ", at ",
      interfaces.empty() ? membership.address : "GLOO_SOCKET_IFNAME=" + interfaces, ", ", cause);
  give_up(membership,
          first_failure(membership, own, std::chrono::steady_clock::now() + kFailurePoll));
}

// Gloo itself waits five times the time-out for a rank to connect, even if that rank has given up.
c10::intrusive_ptr<Gloo> connect_in_time(const Membership& membership) {
  const auto deadline = std::chrono::steady_clock::now() + membership.timeout;
  auto group = in_background([membership] { return connect_gloo(membership); });
  while (group.wait_for(kFailurePoll) != std::future_status::ready) {
    if (std::chrono::steady_clock::now() > deadline) {
      fail_here(membership,
                c10::str("was not connected within ", membership.timeout.count() / 1000.0, " s"));
    }
    const std::string failure = first_failure(membership, "", deadline);
    if (!failure.empty()) give_up(membership, failure);
  }
  try {
    return group.get();
  } catch (const std::exception& error) {
    fail_here(membership, "failed (" + base_internal::message_of(error) + ")");
  }
}

}  // namespace

std::unique_ptr<Communicator> make_gloo_group(const Membership& membership) {
  const OutputFilter filter;
  return adapt_c10d(connect_in_time(membership), membership, c10::kCPU);
}

}  // namespace tutti::dp::internal
