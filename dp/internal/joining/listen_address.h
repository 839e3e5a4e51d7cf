#pragma once

#include <string>
#include <vector>

#include "tutti/dp/internal/joining/sockets.h"

// Chooses the address at which a rank listens for the others. A host's name is no guide, since many
// systems resolve it to a loopback address. The ranks' routes to the store are known to work.
namespace tutti::dp::internal {

// A route as one line of text, to be sent to the other ranks, and back.
std::string format_route(const Route& route);
Route parse_route(const std::string& line);

// `routes` has every rank's route to the store. The answer is loopback if all are on one machine.
std::string listen_address(const std::vector<Route>& routes, int rank);

}  // namespace tutti::dp::internal
