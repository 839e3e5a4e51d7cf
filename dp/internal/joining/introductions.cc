#include "tutti/dp/internal/joining/introductions.h"

#include <c10/util/StringUtil.h>

#include <algorithm>
#include <sstream>
#include <stdexcept>

#include "tutti/dp/internal/joining/listen_address.h"
#include "tutti/dp/internal/joining/sockets.h"
#include "tutti/dp/internal/joining/store.h"
#include "tutti/internal/base/errors.h"
#include "tutti/internal/base/require.h"
#include "tutti/internal/base/text.h"

namespace tutti::dp::internal {
namespace {

// One length for all, so that a single MPI_Allgather will do.
constexpr size_t kLetterBytes = 1024;
constexpr std::chrono::milliseconds kPatiencePerAddress(3000);

class Letters {
 public:
  Letters(int rank, int size, const ExchangeTexts& exchange)
      : rank_(rank), size_(size), exchange_(exchange) {}

  // What `write` returns on each rank. If it throws on one, this throws on all.
  std::vector<std::string> round(const std::function<std::string()>& write) {
    ++round_;
    std::string body;
    if (const auto failure = base_internal::attempt([&] { body = "+" + write(); }))
      body = "!" + base_internal::message_of(failure);
    std::string letter = heading(rank_) + body;
    letter.resize(kLetterBytes, ' ');
    auto all = exchange_(letter);
    base_internal::require(std::ssize(all) == size_, "ProcessGroup::join got the size ", size_,
                           ", but its function returned ", all.size(), " strings");
    for (int rank = 0; rank < size_; ++rank) {
      base_internal::require(
          all[rank].starts_with(heading(rank)), "ProcessGroup::join expected '", heading(rank),
          "' at the start of string ", rank, " from its function, but found '",
          all[rank].substr(0, heading(rank).size()), "'. Each process needs a rank of its own and ",
          "the same size, and each call of the function must return that call's strings by rank");
      all[rank] = std::string(base_internal::strip(all[rank].substr(heading(rank).size())));
    }
    for (int rank = 0; rank < size_; ++rank) {
      if (!all[rank].starts_with('+')) {
        throw std::runtime_error(
            c10::str("rank ", rank, " could not join the group: ", all[rank].erase(0, 1)));
      }
      all[rank].erase(0, 1);
    }
    return all;
  }

 private:
  std::string heading(int rank) const {
    return c10::str("rank ", rank, " of ", size_, ", call ", round_, ":");
  }

  const int rank_;
  const int size_;
  const ExchangeTexts& exchange_;
  int round_ = 0;
};

// The name comes first, since it is the way that the cluster's own programs take.
std::string ways_here() {
  std::string ways = host_name();
  for (const std::string& address : own_addresses()) {
    const bool is_link_local = address.find('%') != std::string::npos;
    if (!is_loopback(address) && !is_link_local && ways.size() < kLetterBytes - 128)
      ways += " " + address;
  }
  return ways;
}

// An address such as a container bridge's is on many machines, and leads only to one's own.
Route find_route(std::istream& hosts, uint16_t port, std::chrono::milliseconds timeout) {
  std::string causes;
  for (std::string host; hosts >> host;) {
    try {
      const Route route = dial(host, port, std::min(timeout, kPatiencePerAddress));
      if (!route.is_local) return route;
    } catch (const std::runtime_error& error) {
      causes += (causes.empty() ? "" : "; ") + std::string(error.what());
    }
  }
  throw std::runtime_error(c10::str("it cannot reach port ", port, " of rank 0's machine. Open ",
                                    "the firewall, or pass an address to join (", causes, ")"));
}

}  // namespace

Membership introduce(int rank, int size, const ExchangeTexts& exchange,
                     std::chrono::milliseconds timeout) {
  const std::string loopback = "127.0.0.1";
  Letters letters(rank, size, exchange);
  const auto networks = letters.round(network_name);
  const bool is_one_machine = std::ranges::count(networks, networks[0]) == size;

  Membership membership{
      .store = {}, .side_store = {}, .rank = rank, .size = size, .timeout = timeout, .address = {}};
  std::istringstream invitation(letters.round([&] {
    if (rank != 0) return std::string();
    const auto role = is_one_machine ? StoreRole::kHostHereOnly : StoreRole::kHost;
    const auto store = open_store(loopback, /*port=*/0, role, timeout);
    membership.store = store;
    return c10::str(store->getPort(), " ", is_one_machine ? "" : ways_here());
  })[0]);
  uint16_t port = 0;
  invitation >> port;

  const auto notes = letters.round([&] {
    const Route route = networks[rank] == networks[0] ? Route{loopback, loopback, true}
                                                      : find_route(invitation, port, timeout);
    if (rank != 0) membership.store = open_store(route.to, port, StoreRole::kClient, timeout);
    membership.side_store = open_store(route.to, port, StoreRole::kClient, timeout);
    return format_route(route);
  });
  std::vector<Route> routes;
  for (const std::string& note : notes) routes.push_back(parse_route(note));
  membership.address = listen_address(routes, rank);
  return membership;
}

}  // namespace tutti::dp::internal
