#include "tutti/dp/internal/joining/listen_address.h"

#include <algorithm>
#include <sstream>

namespace tutti::dp::internal {

std::string format_route(const Route& route) {
  return route.from + " " + route.to + (route.is_local ? " 1" : " 0");
}

Route parse_route(const std::string& line) {
  Route route;
  std::istringstream(line) >> route.from >> route.to >> route.is_local;
  return route;
}

std::string listen_address(const std::vector<Route>& routes, int rank) {
  const Route& own = routes[rank];
  const auto is_here = [&](const Route& other) {
    return own.is_local ? other.is_local : !other.is_local && other.from == own.from;
  };
  const auto far = std::ranges::find_if_not(routes, is_here);
  // Gloo cannot mix IPv4 and IPv6, so all follow rank 0.
  if (far == routes.end()) return routes[0].from == "::1" ? "::1" : "127.0.0.1";
  if (!own.is_local) return own.from;
  // On the store's machine our own route may be loopback, but another machine's shows the way in.
  // The address that it dialled is not ours if something translates addresses on the way.
  return is_own_address(far->to) ? far->to : source_towards(far->from);
}

}  // namespace tutti::dp::internal
