#include "tutti/dp/internal/communicators/store.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include <cerrno>
#include <stdexcept>
#include <system_error>

#include "tutti/internal/base/errors.h"

namespace tutti::dp::internal {
namespace {

// Left to itself, TCPStore listens on every interface.
int listen_on(in_addr host, uint16_t port) {
  const int descriptor = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const int yes = 1;
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(port);
  address.sin_addr = host;
  if (descriptor < 0 || setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes)) != 0 ||
      bind(descriptor, reinterpret_cast<sockaddr*>(&address), sizeof(address)) != 0 ||
      listen(descriptor, SOMAXCONN) != 0) {
    const int cause = errno;
    if (descriptor >= 0) close(descriptor);
    throw std::system_error(cause, std::generic_category());
  }
  return descriptor;
}

}  // namespace

Membership join_store(const LaunchEnvironment& environment, std::chrono::milliseconds timeout) {
  const std::string host = environment.address == "localhost" ? "127.0.0.1" : environment.address;
  in_addr numeric{};
  const bool loopback =
      inet_pton(AF_INET, host.c_str(), &numeric) == 1 && ntohl(numeric.s_addr) >> 24 == 127;

  c10d::TCPStoreOptions options;
  options.port = environment.port;
  options.isServer = environment.rank == 0 && !environment.agent_store;
  options.timeout = timeout;
  options.waitWorkers = false;
  const auto failure = [&](const std::string& cause) {
    const auto where = c10::str(host, ":", environment.port, " (", cause, "); ");
    return std::runtime_error(
        options.isServer
            ? "rank 0 cannot listen on " + where +
                  "if the port is in use, set MASTER_PORT to another"
            : c10::str("rank ", environment.rank, " cannot reach rank 0 at ", where,
                       "check MASTER_ADDR and MASTER_PORT, and that rank 0 is running"));
  };
  try {
    if (options.isServer && loopback) options.masterListenFd = listen_on(numeric, options.port);
    const auto store = c10::make_intrusive<c10d::TCPStore>(host, options);
    return {.store = c10::make_intrusive<c10d::PrefixStore>(
                c10::str("tutti/", environment.restarts), store),
            .rank = environment.rank,
            .size = environment.size,
            .timeout = timeout,
            .loopback = loopback,
            .broken = std::make_shared<std::atomic<bool>>(false)};
  } catch (const std::exception& error) {
    throw failure(base_internal::message_of(error));
  }
}

}  // namespace tutti::dp::internal
