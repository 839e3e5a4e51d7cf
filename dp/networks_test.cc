#include <torch/torch.h>

#include "tutti/dp/checkpoint.h"
#include "tutti/dp/verify.h"
#include "tutti/tests/support/loops.h"
#include "tutti/tests/support/nets.h"

// Several networks, of which one runs inside the other's call.
namespace tutti::dp {
namespace {

using testing::close;
using testing::error_of;
using testing::expect_step_matches;
using testing::make_kit;
using testing::Net;
using testing::noise;
using testing::normalized;
using testing::normalized_loss;
using testing::plain_loss;
using testing::same_buffers;
using testing::same_gradients;
using testing::says;
using testing::squares;
using testing::widen;
using torch::Tensor;

class Networks : public testing::OnDevices {
 protected:
  Net first_ = make_kit();
  Net second_ = make_kit();
};
TUTTI_ON_ALL_DEVICES(Networks);

TEST_P(Networks, ALossRunsThroughAnotherWrapperWithWholeBatchStatistics) {
  DataParallel generator(make_kit, place(3));
  DataParallel critic(make_kit, place(3));
  bool saves = true;
  const auto loss = [&](const Tensor& fake, const Tensor& real, const auto& judge) {
    const auto first = judge(widen(fake));
    return squares(first * (saves ? checkpoint(judge, real) : judge(real)));
  };
  for (const int round : {0, 1, 2, 3}) {
    SCOPED_TRACE(round);
    for (auto* net : {&critic.module(), &second_}) {
      for (auto& parameter : (*net)->parameters()) parameter.requires_grad_(round != 1);
      (*net)->zero_grad();
    }
    saves = round < 3;
    const auto z = noise({round == 2 ? 4 : 7, 4});
    const auto real = noise(z.sizes());
    const auto step = [&](Net& net, const Tensor& own, const Tensor& own_real) {
      return loss(net->normalized(own), own_real,
                  [&](const Tensor& h) { return critic.apply(normalized, h); });
    };
    round < 3 ? void(generator.backward(step, z, real)) : generator.apply(step, z, real).backward();
    loss(first_->normalized(z), real, [&](const Tensor& h) { return second_->normalized(h); })
        .mean()
        .backward();
    EXPECT_TRUE(same_gradients(*generator.module(), *first_));
    EXPECT_TRUE(same_gradients(*critic.module(), *second_));
    EXPECT_TRUE(same_buffers(*critic.module(), *second_));
  }
}

TEST_P(Networks, VerifyComparesAGuestAndLeavesItAsItWas) {
  for (const int replicas : {1, 3}) {
    DataParallel generator(make_kit, place(replicas));
    DataParallel critic(make_kit, place(replicas));
    const auto step = [&](Net& net, const Tensor& z) {
      return squares(checkpoint([&](const Tensor& h) { return critic.apply(normalized, h); },
                                widen(net->forward(z))));
    };
    const auto report = verify(generator, step, noise({7, 4}));
    EXPECT_TRUE(report) << report;
    EXPECT_TRUE(same_buffers(*critic.module(), *second_));
    EXPECT_TRUE(same_gradients(*critic.module(), *second_));
  }
}

TEST_P(Networks, ADetachedPartWithBatchNormGetsNoGradient) {
  DataParallel parallel(make_kit, place(3));
  const auto step = [](Net& net, const Tensor& x) {
    return squares(net->spare(widen(net->normalized(x).detach())));
  };
  expect_step_matches(parallel, first_, step, noise({7, 4}));
  EXPECT_FALSE(parallel.module()->in->weight.grad().defined());
}

TEST_P(Networks, AWrapperElsewhereRunsButCannotSeeTheWholeBatch) {
  DataParallel student(make_kit, place(3));
  DataParallel teacher(make_kit, place(2));
  const auto step = [&](Net& net, const Tensor& x) {
    const auto y = net->forward(x);
    const torch::AutoGradMode no_grad(false);
    const auto target = teacher.apply(normalized, x).to(x.device());
    const torch::AutoGradMode grad(true);
    return squares(y - target);
  };
  const auto x = noise({7, 4});
  EXPECT_THAT(error_of([&] { student.backward(step, x); }), says("BatchNorm", "same placement"));
  teacher.module()->eval();
  second_->eval();
  EXPECT_TRUE(close(student.backward(step, x),
                    squares(first_->forward(x) - second_->normalized(x)).mean()));
  EXPECT_THAT(error_of([&] {
                student.apply([&](Net&, const Tensor& own) { teacher.backward(plain_loss, own); },
                              x);
              }),
              says("another DataParallel", "forward()"));
}

TEST_P(Networks, AFailureInAGuestLeavesBothUsable) {
  DataParallel host(make_kit, place(2));
  DataParallel guest(make_kit, place(2));
  const auto x = noise({6, 4});
  const auto step = [&](Net& net, const Tensor& own) {
    return squares(guest.forward(net->forward(own)));
  };
  EXPECT_THROW(host.backward(step, x), ReplicaError);
  expect_step_matches(host, first_, normalized_loss, x);
  expect_step_matches(guest, second_, normalized_loss, x);
}

}  // namespace
}  // namespace tutti::dp
