#include <gtest/gtest.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <chrono>
#include <numeric>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "tutti/tests/processes/fixture.h"

// Groups that a host program makes, and what it exchanges in them.
namespace tutti::dp {
namespace {

using testing::close;
using testing::error_of;
using testing::noise;
using testing::says;
using torch::Tensor;

// Of the ranks from `first` on, in reverse. They are introduced through the whole group, so the
// others must listen in.
std::optional<ProcessGroup> group_from(int first) {
  const int size = group().size() - first;
  const auto exchange = [&](const std::string& own) {
    const auto all = group().all_gather(own);
    return std::vector(all.rbegin(), all.rbegin() + size);
  };
  std::optional<ProcessGroup> joined;
  if (group().rank() >= first) {
    joined = ProcessGroup::join(group().size() - 1 - group().rank(), size, exchange);
    exchange("");
  } else {
    while (!exchange("")[0].empty()) continue;
  }
  return joined;
}

int free_port() {
  const int probe = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  socklen_t size = sizeof(address);
  EXPECT_EQ(bind(probe, reinterpret_cast<sockaddr*>(&address), size), 0);
  getsockname(probe, reinterpret_cast<sockaddr*>(&address), &size);
  ::close(probe);
  return ntohs(address.sin_port);
}

TEST_F(Ranks, TensorsAreAddedInOrderOfRank) {
  const c10::Device device = placement_.devices[0];
  for (const int64_t elements : {0, 5, 300001}) {
    for (const auto type : {torch::kFloat, torch::kBFloat16, torch::kLong, torch::kComplexDouble}) {
      const Tensor terms = (noise({group().size(), elements}) * 100).to(type);
      Tensor expected = terms[0].to(type == torch::kBFloat16 ? torch::kFloat : type);
      for (int rank = 1; rank < group().size(); ++rank) expected = expected + terms[rank];
      const Tensor own = terms[group().rank()].to(device, false, true);
      const Tensor total = group().all_reduce(own);
      EXPECT_EQ(total.device(), device);
      EXPECT_TRUE(total.cpu().equal(expected.to(type)));
      EXPECT_TRUE(own.cpu().equal(terms[group().rank()]));
    }
  }
  EXPECT_EQ(group().all_reduce(torch::tensor(true)).item<int>(), group().size());
}

TEST_F(Ranks, TensorsAreGatheredAndBroadcast) {
  const c10::Device device = placement_.devices[0];
  for (const int64_t rows : {0, 1, 7, 50000}) {
    const Tensor all = noise({3, rows}).t();
    const Tensor own = rows == 0 ? all : share(all);
    EXPECT_TRUE(close(group().all_gather(own.to(device)), all, 0));
    EXPECT_TRUE(close(group().all_gather(is_last() ? all : torch::empty({0})), all, 0));
    const Tensor sent = group().broadcast(is_last() ? all.to(device) : torch::ones({2}, device),
                                          group().size() - 1);
    EXPECT_EQ(sent.device(), device);
    EXPECT_TRUE(close(sent, all, 0));
  }
}

TEST_F(Ranks, TensorsThatDoNotFitThrowOnEveryRank) {
  const Tensor odd = torch::ones({2, is_last() ? 3 : 4});
  EXPECT_THAT(error_of([&] { group().all_reduce(odd); }), says("[2, 4] on rank 0", "[2, 3]"));
  EXPECT_THAT(error_of([&] { group().all_gather(odd); }), says("[2, 3]", "axis 0"));
  EXPECT_THAT(error_of([&] { group().all_reduce(is_last() ? Tensor() : odd); }),
              says("passed none"));
  EXPECT_THAT(error_of([&] { group().broadcast(odd, group().rank()); }),
              says("the same calls", "from rank 1"));
  EXPECT_THAT(error_of([&] { is_last() ? group().all_gather(odd) : group().all_reduce(odd); }),
              says("the same calls", "all_gather", "all_reduce"));
  const Tensor total = group().all_reduce(torch::ones({}).requires_grad_());
  EXPECT_EQ(total.item<int>(), group().size());
  EXPECT_THAT(error_of([&] { total.backward(); }), says("has no gradient"));
  auto parallel = wrap();
  const auto inside = [](testing::Net&, const Tensor& x) { return group().all_reduce(x); };
  EXPECT_THAT(error_of([&] { parallel.evaluate(inside, noise({4, 4})); }), says("dp::all_reduce"));
}

TEST_F(Ranks, APartOfThemTrainsBesideTheWhole) {
  const auto part = group_from(group().size() - 2);
  const Tensor x = noise({7, 4}), scale = torch::ones({}, torch::kDouble).requires_grad_();
  auto whole = wrap(), teacher = wrap();
  std::optional<DataParallel<testing::Net>> few;
  if (part) few.emplace(testing::make_kit, placement_, Options{.group = *part});
  testing::Net plain = testing::make_kit(), plain_teacher = testing::make_kit();
  for (int step = 0; step < 2; ++step) {
    if (few) {
      const Tensor own = part->rank() == 0 ? x.slice(0, 0, 2) : x.slice(0, 2);
      EXPECT_TRUE(close(few->backward(testing::normalized_loss, own),
                        testing::reference_step(plain, testing::normalized_loss, x)));
      EXPECT_TRUE(testing::same_gradients(*few->module(), *plain));
    }
    // The two groups number their wrappers alike.
    whole.backward(
        [&](testing::Net& net, const Tensor& own, const Tensor& factor) {
          return testing::squares(net->forward(own) * factor -
                                  teacher.apply(testing::normalized, own));
        },
        share(x), scale);
    testing::squares(reference_->forward(x) - plain_teacher->normalized(x)).mean().backward();
    EXPECT_TRUE(testing::same_gradients(*whole.module(), *reference_));
    EXPECT_TRUE(testing::same_gradients(*teacher.module(), *plain_teacher));
  }
}

TEST_F(Ranks, AnAddressServesOneGroupAfterAnother) {
  const std::string address = group().all_gather("localhost:" + std::to_string(free_port()))[0];
  for (int time = 0; time < 3; ++time) {
    const auto joined = ProcessGroup::join(group().rank(), group().size(), address,
                                           {.timeout = std::chrono::seconds(60)});
    EXPECT_EQ(joined.local_size(), group().size());
    EXPECT_EQ(joined.all_reduce(torch::ones({})).item<int>(), group().size());
    // The others then find the last group's store.
    if (group().rank() == 0 && time == 0)
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
  }
}

TEST_F(Ranks, SeveralBatchesMatchOneDevice) {
  const auto step = [](testing::Net& net, const Tensor& x, const Tensor& y) {
    return testing::squares(net->normalized(x)) + testing::squares(net->normalized(y).sin());
  };
  const auto slopes = [](testing::Net& net, const Tensor& x) {
    const Tensor own = x.detach().requires_grad_();
    return testing::squares(torch::autograd::grad({net->normalized(own).sum()}, {own})[0]);
  };
  for (const int64_t shards : {0, 4}) {
    for (const bool same_batch : {false, true}) {
      DataParallel parallel(
          testing::make_kit, placement_,
          {.group = group(), .same_batch_on_all_ranks = same_batch, .shards = shards});
      const auto part = [&](const Tensor& all) {
        std::vector<int64_t> items(all.size(0));
        std::iota(items.begin(), items.end(), 0);
        return same_batch ? all : rows(all, rank_share(items, group(), shards));
      };
      reference_ = testing::make_kit();
      for (const auto [first, second] : {std::pair(9, 2), {2, 11}, {2, 2}}) {
        const Tensor x = noise({first, 4}), y = noise({second, 4});
        const Tensor expected = step(reference_, x, y).mean();
        expected.backward();
        EXPECT_TRUE(close(parallel.backward(step, part(x), own_rows(part(y))), expected));
        EXPECT_TRUE(testing::same_gradients(*parallel.module(), *reference_));
      }
      parallel.module()->eval();
      reference_->eval();
      const Tensor x = noise({2, 4});
      EXPECT_TRUE(close(parallel.evaluate(slopes, part(x)), slopes(reference_, x).mean()));
    }
  }
}

TEST_F(Ranks, TensorsWithoutAModuleGrow) {
  DataParallel parallel(placement_, {.group = group()});
  const auto step = [](const Tensor& points, const Tensor& x) {
    return testing::squares(x.mm(points.t()).tanh().sum(1));
  };
  for (int64_t count = 1; count < 10; ++count) {
    const Tensor points = noise({count, 4}).requires_grad_(), x = noise({count, 4});
    const Tensor expected = torch::autograd::grad({step(points, x).mean()}, {points})[0];
    parallel.backward(step, shared(points), share(x));
    EXPECT_TRUE(close(points.grad(), expected));
  }
  const Tensor points = noise({3, 4}).requires_grad_();
  EXPECT_THAT(error_of([&] { parallel.apply(step, shared(points), noise({2, 4})).backward(); }),
              says("covers only this rank's rows"));
  const Tensor odd = noise({is_last() ? 2 : 3, 4}).requires_grad_();
  EXPECT_THAT(error_of([&] { parallel.backward(step, shared(odd), noise({2, 4})); }),
              says("argument 1 [2, 4]"));
}

}  // namespace
}  // namespace tutti::dp
