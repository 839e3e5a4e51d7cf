#pragma once

#include <memory>

#include "tutti/dp/internal/engine/engine.h"

namespace tutti::dp::internal {

// Engine::make, with the self-check if the options and the placement call for it. The factory is
// then called twice more, for the spare models.
std::shared_ptr<Engine> make_checked_engine(const ModuleFactory& factory,
                                            const device::Placement& placement,
                                            const Options& options);

}  // namespace tutti::dp::internal
