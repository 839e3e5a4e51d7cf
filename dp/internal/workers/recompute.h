#pragma once

// Users write their own activation checkpoints: an autograd Function that runs a block without a
// graph, and again in backward. The second run cannot repeat a replica's random draws.
namespace tutti::dp::internal {

// Call it before an operator draws from a replica's stream. Throws Refusal in such a second run.
void check_draw();

}  // namespace tutti::dp::internal
