#include <torch/torch.h>

#include <string>
#include <vector>

#include "tutti/dp/transfer/scatter.h"
#include "tutti/dp/verify.h"
#include "tutti/tests/support/nets.h"

// Several batches in one call.
namespace tutti::dp {
namespace {

using testing::close;
using testing::error_of;
using testing::make_kit;
using testing::Net;
using testing::noise;
using testing::same_gradients;
using testing::says;
using testing::squares;
using torch::Tensor;

class Batches : public testing::OnDevices {
 protected:
  Net reference_ = make_kit();
};
TUTTI_ON_ALL_DEVICES(Batches);

Loss two_terms(Net& net, const Tensor& x, const Tensor& y) {
  return squares(net->normalized(x)) + 0.5 * squares(net->normalized(y).sin());
}

TEST_P(Batches, EachIsSplitByItsOwnLength) {
  for (const int64_t shards : {0, 4}) {
    DataParallel parallel(make_kit, place(3), {.shards = shards});
    reference_ = make_kit();
    for (const auto [first, second] : {std::pair(13, 5), {2, 9}, {7, 2}, {2, 2}, {30, 3}}) {
      const Tensor x = noise({first, 4}).requires_grad_(), y = noise({second, 4}).requires_grad_();
      const Tensor expected = two_terms(reference_, x, y).mean();
      expected.backward();
      const Tensor of_x = std::exchange(x.mutable_grad(), {}),
                   of_y = std::exchange(y.mutable_grad(), {});
      EXPECT_TRUE(close(parallel.backward(two_terms, x, own_rows(y)), expected));
      EXPECT_TRUE(same_gradients(*parallel.module(), *reference_));
      EXPECT_TRUE(testing::same_buffers(*parallel.module(), *reference_));
      EXPECT_TRUE(close(x.grad(), of_x));
      EXPECT_TRUE(close(y.grad(), of_y));
    }
  }
}

TEST_P(Batches, OneMayBeEmpty) {
  const auto step = [](Net& net, const Tensor& x, const Tensor& y) {
    const Tensor a = net->forward(x), b = net->forward(y);
    return from_mean(a.square().mean(), a.numel()) + from_mean(b.abs().mean(), b.numel());
  };
  DataParallel parallel(make_kit, place(3));
  const Tensor x = noise({5, 4}), none = noise({0, 4});
  EXPECT_TRUE(
      close(parallel.backward(step, x, own_rows(none)), reference_->forward(x).square().mean()));
  EXPECT_TRUE(
      close(parallel.backward(step, none, own_rows(x)), reference_->forward(x).abs().mean()));
  (reference_->forward(x).square().mean() + reference_->forward(x).abs().mean()).backward();
  EXPECT_EQ(parallel.backward(step, none, own_rows(none)).item<double>(), 0);
  EXPECT_TRUE(same_gradients(*parallel.module(), *reference_));
}

TEST_P(Batches, ResultsAreJoinedInTheOrderOfTheirOwnBatch) {
  const auto all = [](Net& net, const Tensor& y, const Tensor& x,
                      const std::pair<Tensor, std::vector<std::string>>& z) {
    return std::tuple(net->forward(x), net->forward(y), z.first * 2, per_sample(z.second));
  };
  const Tensor x = noise({8, 4}), y = noise({2, 4}), z = noise({3, 5});
  const std::vector<std::string> names = {"a", "b", "c", "d", "e"};
  for (const int64_t micro_batch_rows : {0, 1, 2}) {
    DataParallel parallel(make_kit, place(3), {.micro_batch_rows = micro_batch_rows});
    const auto [a, b, c, d] = parallel.apply(Split::sizes({0, 7, 1}), all, own_rows(y), x,
                                             own_rows(std::pair(z.t(), per_sample(names))));
    EXPECT_TRUE(close(a, reference_->forward(x)));
    EXPECT_TRUE(close(b, reference_->forward(y)));
    EXPECT_TRUE(close(c, z.t() * 2));
    EXPECT_EQ(d, names);
    reference_->zero_grad();
    (a.square().sum() * b.sum()).backward();
    (reference_->forward(x).square().sum() * reference_->forward(y).sum()).backward();
    EXPECT_TRUE(same_gradients(*parallel.module(), *reference_));
  }
}

TEST_P(Batches, TheBitsDoNotDependOnTheReplicas) {
  const Tensor x = noise({11, 4}), y = noise({3, 4});
  DataParallel one(make_kit, place(1), {.shards = 5}), three(make_kit, place(3), {.shards = 5});
  EXPECT_TRUE(
      close(one.backward(two_terms, x, own_rows(y)), three.backward(two_terms, x, own_rows(y)), 0));
  EXPECT_TRUE(same_gradients(*one.module(), *three.module(), 0));
}

TEST_P(Batches, TheSelfCheckFindsOneCountForBoth) {
  const auto step = [](Net& net, const Tensor& x, const Tensor& y) {
    return from_mean(net->forward(x).square().mean() + net->forward(y).square().mean(), x.size(0));
  };
  DataParallel parallel(make_kit, place(2));
  EXPECT_THAT(error_of([&] { parallel.backward(step, noise({20, 4}), own_rows(noise({7, 4}))); }),
              says("The count of the loss is wrong", "Give each batch a term of its own"));
}

TEST_P(Batches, TheSelfCheckFindsCoupledRowsInEither) {
  const auto step = [](Net& net, const Tensor& x, const Tensor& y) {
    return squares(net->forward(x)) + squares(net->forward(y - y.mean(0)));
  };
  for (const auto [first, second] : {std::pair(20, 7), {1, 20}}) {
    const Tensor x = noise({first, 4}), y = noise({second, 4});
    DataParallel parallel(make_kit, place(2));
    EXPECT_FALSE(verify(parallel, step, x, own_rows(y)));
    EXPECT_THAT(error_of([&] { parallel.backward(step, x, own_rows(y)); }),
                says("The rows are coupled", "mean"));
  }
  DataParallel parallel(make_kit, place(2));
  EXPECT_TRUE(verify(parallel, two_terms, noise({9, 4}), own_rows(noise({4, 4}))));
}

TEST_P(Batches, PartsThatDisagreeAreNamed) {
  DataParallel parallel(make_kit, place(2));
  EXPECT_THAT(error_of([&] { parallel.backward(two_terms, noise({5, 4}), noise({3, 4})); }),
              says("argument 2 has 3 rows", "dp::own_rows"));
  EXPECT_THAT(error_of([&] { scatter(own_rows(std::pair(noise({5}), noise({3}))), place(2)); }),
              says("has 3 rows", "has 5"));
}

TEST_P(Batches, ScatterSplitsEachToo) {
  const Tensor x = noise({5}), y = noise({3, 2});
  const auto parts = scatter(std::pair(x, own_rows(along(1, y))), place(3));
  EXPECT_TRUE(close(parts[2].first, x.slice(0, 4)));
  EXPECT_TRUE(close(parts[1].second, y.slice(1, 1)));
  EXPECT_EQ(parts[2].second.size(1), 0);
}

}  // namespace
}  // namespace tutti::dp
