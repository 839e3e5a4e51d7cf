#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

// The few questions that joining a job asks of the network. An address is numeric, IPv4 or IPv6; a
// host may also be a name. Failures are std::runtime_error.
namespace tutti::dp::internal {

// The two ends of a connection.
struct Route {
  std::string from;
  std::string to;
  // Whether `to` is an address of the machine that connected.
  bool is_local = false;
};

// Connects once and hangs up. It tries IPv4 first, and each address for at most `patience`.
Route dial(const std::string& host, uint16_t port, std::chrono::milliseconds patience);

// The caller owns the socket.
struct Listener {
  int socket;
  uint16_t port;
};
// With port 0, the system chooses.
Listener listen_on(const std::string& address, uint16_t port);

std::string host_name();
// One word, which is the same for processes that share their loopback interface.
std::string network_name();
// Those of this machine's interfaces, with loopback.
std::vector<std::string> own_addresses();

// False for a name, whatever it resolves to.
bool is_loopback(const std::string& host);

bool is_own_address(const std::string& address);

// The address from which this machine would send to `address`. Sends nothing.
std::string source_towards(const std::string& address);

}  // namespace tutti::dp::internal
