#include "tutti/dp/internal/joining/sockets.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <functional>
#include <memory>
#include <stdexcept>
#include <system_error>
#include <utility>

namespace tutti::dp::internal {
namespace {

[[noreturn]] void throw_errno(int cause) {
  throw std::system_error(cause, std::generic_category());
}

class Socket {
 public:
  Socket(int family, int type) : descriptor_(socket(family, type | SOCK_CLOEXEC, 0)) {
    if (descriptor_ < 0) throw_errno(errno);
  }
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;
  ~Socket() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  int get() const { return descriptor_; }
  int release() { return std::exchange(descriptor_, -1); }

 private:
  int descriptor_;
};

auto resolve_host(const std::string& host, uint16_t port) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* list = nullptr;
  const int status = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &list);
  if (status != 0) throw std::runtime_error(gai_strerror(status));
  return std::unique_ptr<addrinfo, void (*)(addrinfo*)>(list, freeaddrinfo);
}

// Empty for what is neither IPv4 nor IPv6.
std::string numeric_host(const sockaddr* address) {
  if (!address || (address->sa_family != AF_INET && address->sa_family != AF_INET6)) return "";
  const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

sockaddr_storage bound_address(const Socket& socket) {
  sockaddr_storage storage{};
  socklen_t size = sizeof(storage);
  if (getsockname(socket.get(), reinterpret_cast<sockaddr*>(&storage), &size) != 0)
    throw_errno(errno);
  return storage;
}

std::string near_end(const Socket& socket) {
  const sockaddr_storage storage = bound_address(socket);
  return numeric_host(reinterpret_cast<const sockaddr*>(&storage));
}

Route dial_address(const addrinfo& address, std::chrono::milliseconds patience) {
  const Socket socket(address.ai_family, SOCK_STREAM | SOCK_NONBLOCK);
  if (connect(socket.get(), address.ai_addr, address.ai_addrlen) != 0 && errno != EINPROGRESS) {
    throw_errno(errno);
  }
  pollfd request{.fd = socket.get(), .events = POLLOUT, .revents = 0};
  const int ready = poll(&request, 1, static_cast<int>(patience.count()));
  if (ready <= 0) throw_errno(ready == 0 ? ETIMEDOUT : errno);
  int cause = 0;
  socklen_t size = sizeof(cause);
  if (getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &cause, &size) != 0) cause = errno;
  if (cause != 0) throw_errno(cause);
  const std::string to = numeric_host(address.ai_addr);
  return {.from = near_end(socket), .to = to, .is_local = is_own_address(to)};
}

}  // namespace

Route dial(const std::string& host, uint16_t port, std::chrono::milliseconds patience) {
  const auto list = resolve_host(host, port);
  std::string causes;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const addrinfo* each = list.get(); each; each = each->ai_next) {
      if (each->ai_family != family) continue;
      try {
        return dial_address(*each, patience);
      } catch (const std::system_error& error) {
        causes += (causes.empty() ? "" : ", ") + numeric_host(each->ai_addr) + ": " + error.what();
      }
    }
  }
  throw std::runtime_error(causes);
}

Listener listen_on(const std::string& address, uint16_t port) {
  const auto resolved = resolve_host(address, port);
  Socket socket(resolved->ai_family, SOCK_STREAM);
  const int yes = 1;
  if (setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes)) != 0 ||
      bind(socket.get(), resolved->ai_addr, resolved->ai_addrlen) != 0 ||
      listen(socket.get(), SOMAXCONN) != 0) {
    throw_errno(errno);
  }
  const sockaddr_storage bound = bound_address(socket);
  // The port has the same place in an IPv6 address.
  return {socket.release(), ntohs(reinterpret_cast<const sockaddr_in*>(&bound)->sin_port)};
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

bool is_loopback(const std::string& host) {
  in_addr four{};
  if (inet_pton(AF_INET, host.c_str(), &four) == 1) return ntohl(four.s_addr) >> 24 == 127;
  in6_addr six{};
  return inet_pton(AF_INET6, host.c_str(), &six) == 1 && IN6_IS_ADDR_LOOPBACK(&six);
}

std::string network_name() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code hidden;
  const std::string space = std::filesystem::read_symlink("/proc/self/ns/net", hidden);
  return std::to_string(std::hash<std::string>()(host_name() + boot + space));
}

std::vector<std::string> own_addresses() {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) throw_errno(errno);
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, freeifaddrs);
  std::vector<std::string> addresses;
  for (const ifaddrs* each = list; each; each = each->ifa_next)
    addresses.push_back(numeric_host(each->ifa_addr));
  std::erase(addresses, "");
  return addresses;
}

bool is_own_address(const std::string& address) {
  return is_loopback(address) || address == "0.0.0.0" || address == "::" ||
         std::ranges::count(own_addresses(), address) > 0;
}

std::string source_towards(const std::string& address) {
  // Connecting a datagram socket only looks up the route, so any port will do.
  const auto resolved = resolve_host(address, 1);
  const Socket socket(resolved->ai_family, SOCK_DGRAM);
  if (connect(socket.get(), resolved->ai_addr, resolved->ai_addrlen) != 0) throw_errno(errno);
  return near_end(socket);
}

}  // namespace tutti::dp::internal
