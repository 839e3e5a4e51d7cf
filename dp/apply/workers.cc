#include "tutti/dp/apply/workers.h"

#include "tutti/dp/internal/workers/worker_pool.h"

namespace tutti::dp {

Workers::Workers(const device::Placement& placement)
    : pool_(std::make_unique<internal::WorkerPool>(placement.devices)) {}
Workers::Workers(Workers&&) noexcept = default;
Workers& Workers::operator=(Workers&&) noexcept = default;
Workers::~Workers() = default;

const std::vector<c10::Device>& Workers::devices() const { return pool_->devices(); }

void Workers::run(const std::function<void(size_t replica)>& body) { pool_->run_all(body); }

}  // namespace tutti::dp
