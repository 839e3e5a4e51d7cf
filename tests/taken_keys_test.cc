// A process in which other libraries took LibTorch's dispatch keys before Tutti started.

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/FakeGuardImpl.h>
#include <gtest/gtest.h>
#include <torch/library.h>
#include <torch/torch.h>

#include "tutti/device/policy.h"
#include "tutti/dp/checkpoint.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/kernels/stock.h"
#include "tutti/tests/support/checks.h"
#include "tutti/train/loss_scaler.h"
#include "tutti/train/prefetcher.h"

namespace tutti {
namespace {

using c10::DispatchKey;
using testing::error_of;
using testing::says;

void answer_as_rival(const c10::OperatorHandle& /*op*/, torch::jit::Stack* /*stack*/) {
  throw std::runtime_error("the rival ran");
}

torch::CppFunction rival_kernel() {
  return torch::CppFunction::makeFromBoxedFunction<&answer_as_rival>();
}

torch::Library rival_library(const char* name_space, DispatchKey key) {
  return {torch::Library::IMPL, name_space, key, "rival.cc", 1};
}

struct Rivals {
  Rivals() {
    deferred.fallback(rival_kernel());
    wrapper.fallback(rival_kernel());
    autocast.impl("instance_norm", rival_kernel());
    c10::impl::registerDeviceGuard(c10::kPrivateUse1, &guard);
  }

  torch::Library deferred = rival_library("_", DispatchKey::DeferredInit);
  torch::Library wrapper = rival_library("_", DispatchKey::TESTING_ONLY_GenericWrapper);
  torch::Library autocast = rival_library("aten", DispatchKey::AutocastCUDA);
  c10::impl::FakeGuardImpl<c10::kPrivateUse1> guard;
};

// As a shared library's objects are made before the program's.
[[gnu::init_priority(101)]] Rivals rivals;

TEST(TakenKeys, WhatInterceptsOperatorsNamesTheKeyItsUseAndTheRival) {
  const auto refusal = says("DeferredInit", "random operators", "a fallback", "rival.cc:1");
  for (const char* spec : {"cpu", "2xcpu"}) {
    EXPECT_THAT(error_of([&] {
                  dp::DataParallel([] { return torch::nn::Linear(1, 1); }, device::select(spec));
                }),
                refusal);
  }
  EXPECT_THAT(error_of([] { train::Prefetcher(1, [](int64_t i) { return i; }); }), refusal);
  const at::Tensor x = torch::ones(1).requires_grad_();
  EXPECT_THAT(error_of([&] { dp::checkpoint([](const at::Tensor& y) { return y * y; }, x); }),
              refusal);
}

TEST(TakenKeys, TheRivalsKeepTheirKeys) {
  const at::Tensor x = torch::ones({2, 1});
  const c10::impl::IncludeDispatchKeyGuard theirs(DispatchKey::DeferredInit);
  EXPECT_THAT(error_of([&] { x.uniform_(); }), says("the rival ran"));
  EXPECT_THAT(
      c10::Dispatcher::singleton().getRegistrationsForDispatchKey(DispatchKey::DeferredInit),
      ::testing::IsEmpty());
  EXPECT_EQ(c10::impl::getDeviceGuardImpl(c10::kPrivateUse1), &rivals.guard);
}

TEST(TakenKeys, TheLossScalerAndSimulatedDevicesRefuse) {
  EXPECT_THAT(error_of([] { train::LossScaler(); }),
              says("AutocastCUDA", "LossScaler", "aten::instance_norm", "rival.cc:1"));
  EXPECT_THAT(error_of([] { device::select("sim:0"); }), says("PrivateUse1", "simulated devices"));
}

TEST(TakenKeys, StockLayersNoticeARivalBeforeAndAfterThem) {
  const auto refusal = says("key CPU", "accelerate_stock_layers", "aten::avg_pool2d", "rival.cc:1");
  for (int round = 0; round < 2; ++round) {
    torch::Library rival = rival_library("aten", DispatchKey::CPU);
    rival.impl("avg_pool2d", rival_kernel());
    EXPECT_THAT(error_of(kernels::accelerate_stock_layers), refusal);
    EXPECT_THAT(error_of([] { torch::avg_pool2d(torch::ones({1, 2, 2}), 2); }), says("rival ran"));
    rival.reset();
    kernels::accelerate_stock_layers();
  }
}

}  // namespace
}  // namespace tutti
