#include <torch/torch.h>

#include "tutti/tests/support/nets.h"

namespace tutti::dp {
namespace {

using testing::close;
using ::testing::ElementsAre;
using testing::error_of;
using testing::make_kit;
using testing::Net;
using testing::noise;
using testing::says;
using torch::Tensor;

class Values : public testing::OnDevices {};
TUTTI_ON_ALL_DEVICES(Values);

TEST_P(Values, ForwardMatchesTheUnwrappedModelForAnyBatch) {
  for (int count = 1; count <= 5; ++count) {
    DataParallel parallel(make_kit, place(count));
    for (const int rows : {0, 1, 2, 9}) {
      const auto x = noise({rows, 4});
      const auto y = parallel.forward(x);
      EXPECT_TRUE(close(y, make_kit()->forward(x)));
      EXPECT_EQ(y.device(), first_device());
    }
  }
}

TEST_P(Values, RowsAreDealtEvenlyInOrderOrAsAsked) {
  DataParallel parallel(make_kit, place(4));
  const auto owner = [](Net&, const Tensor& x) {
    return per_sample(std::vector(x.size(0), replica_index()));
  };
  EXPECT_THAT(parallel.apply(owner, noise({9})), ElementsAre(0, 0, 0, 1, 1, 2, 2, 3, 3));
  EXPECT_THAT(parallel.apply(owner, noise({2})), ElementsAre(0, 1));
  EXPECT_THAT(parallel.apply(Split::sizes({0, 1, 0, 2}), owner, noise({3})), ElementsAre(1, 3, 3));
  EXPECT_THAT(parallel.apply(Split::by_cost({3, 1, 1, 1, 3, 3}), owner, noise({6})),
              ElementsAre(0, 1, 1, 1, 2, 3));
}

TEST_P(Values, ASharedMaskStaysWholeEvenIfItsSizeIsTheBatchSize) {
  DataParallel parallel(make_kit, place(3));
  const auto x = noise({4, 4});
  const auto mask = noise({4, 4});
  const auto masked = [](Net& net, const Tensor& rows, const Tensor& whole, const Tensor& scalar,
                         double gain, const std::string& name) {
    return net->forward(rows.matmul(whole)) * scalar * gain * static_cast<double>(name.size());
  };
  EXPECT_TRUE(close(parallel.apply(masked, x, shared(mask), torch::tensor(2.0), 0.5, "abc"),
                    make_kit()->forward(x.matmul(mask)) * 3));
}

TEST_P(Values, ArgumentsThatDisagreeOnTheBatchSuggestShared) {
  DataParallel parallel(make_kit, place(2));
  const auto ignore = [](Net&, const auto&...) {};
  const std::map<std::string, Tensor> extra = {{"mask", noise({3})}};
  EXPECT_THAT(error_of([&] { parallel.apply(ignore, noise({4}), extra); }),
              says(R"(argument 2["mask"] has 3 rows)", "argument 1 has 4", "dp::shared"));
  EXPECT_THAT(error_of([&] { parallel.apply(ignore, along(2, noise({4}))); }),
              says("argument 1", "axis 2"));
}

TEST_P(Values, PerSampleItemsTravelWithTheirRows) {
  DataParallel parallel(make_kit, place(3));
  using Item = std::pair<std::string, Tensor>;
  std::vector<Item> items;
  for (int i = 0; i < 5; ++i) items.emplace_back(std::string(i, 'a'), noise({i + 1}));
  const auto result = parallel.apply(
      [](Net&, const Tensor& x, std::vector<Item> own) {
        for (size_t i = 0; i < own.size(); ++i)
          own[i] = {own[i].first + "!", own[i].second + x[static_cast<int64_t>(i)]};
        return per_sample(own);
      },
      torch::arange(5), per_sample(items));
  ASSERT_EQ(result.size(), 5);
  for (int i = 0; i < 5; ++i) {
    EXPECT_EQ(result[i].first, items[i].first + "!");
    EXPECT_TRUE(close(result[i].second, items[i].second + i));
  }
}

TEST_P(Values, TimeMajorInputSitsBesideHostLengths) {
  DataParallel parallel(make_kit, place(3));
  const auto x = noise({7, 5, 4});
  const auto lengths = torch::arange(5, torch::kInt);
  const auto [y, same] = parallel.apply(
      [](Net& net, const Tensor& frames, const Tensor& own) {
        EXPECT_TRUE(own.is_cpu());
        EXPECT_EQ(own.size(0), frames.size(1));
        return std::pair(along(-2, net->forward(frames)), own);
      },
      along(1, x), host(lengths));
  EXPECT_TRUE(close(y, make_kit()->forward(x)));
  EXPECT_TRUE(close(same, lengths));
  EXPECT_TRUE(same.is_cpu());
}

enum class Mode { kFast, kExact };

struct Record {
  Tensor x;
  std::optional<Tensor> absent;
  Tensor undefined;
  std::unordered_map<std::string, std::vector<Tensor>> lists;
  std::array<Tensor, 1> array;
  std::variant<int, Tensor> either;
  Shared<Tensor> table;
  Mode mode = Mode::kFast;
};

class Sealed {
 public:
  explicit Sealed(Tensor x) : x_(std::move(x)) {}
  auto tutti_fields() { return std::tie(x_); }
  const Tensor& x() const { return x_; }

 private:
  Tensor x_;
};

TEST_P(Values, StructsMapsAndAbsentValuesRoundTrip) {
  DataParallel parallel(make_kit, place(3));
  const auto x = noise({5, 2});
  const Record record{x,       {},    {},           {{"a", {x + 1, x + 2}}, {"b", {}}},
                      {x + 3}, x + 4, {noise({2})}, Mode::kExact};
  const auto [back, sealed] = parallel.apply(
      [](Net&, const Record& own, const Sealed& other) {
        EXPECT_TRUE(own.lists.at("a")[1].size(0) <= 2 || in_self_check());
        return std::tuple(own, Sealed(other.x() * own.table.value));
      },
      record, Sealed(x));
  EXPECT_TRUE(close(back.x, x));
  EXPECT_FALSE(back.absent || back.undefined.defined());
  EXPECT_TRUE(close(back.lists.at("a")[1], x + 2));
  EXPECT_TRUE(close(back.array[0], x + 3));
  EXPECT_TRUE(close(std::get<Tensor>(back.either), x + 4));
  EXPECT_TRUE(close(back.table.value, record.table.value));
  EXPECT_EQ(back.mode, Mode::kExact);
  EXPECT_TRUE(close(sealed.x(), x * record.table.value));
}

TEST_P(Values, ADataLoadersExampleIsSplit) {
  DataParallel parallel(make_kit, place(2));
  const torch::data::Example<> batch(noise({3}), noise({3}));
  const auto sum = [](Net&, const torch::data::Example<>& own) { return own.data + own.target; };
  EXPECT_TRUE(close(parallel.apply(sum, batch), batch.data + batch.target));
}

TEST_P(Values, AnOpaqueClassPassesWhenShared) {
  DataParallel parallel(make_kit, place(2));
  const std::function<Tensor(Tensor)> twice = [](const Tensor& x) { return x * 2; };
  const auto x = noise({3});
  EXPECT_TRUE(close(parallel.apply([](Net&, const Tensor& own, const auto& fn) { return fn(own); },
                                   x, shared(twice)),
                    x * 2));
}

TEST_P(Values, StructuresThatDifferAreAnErrorWithThePath) {
  DataParallel parallel(make_kit, place(2));
  const auto uneven = [](Net&, const Tensor& x) {
    return std::map<std::string, std::optional<Tensor>>{
        {"aux", replica_index() == 0 ? std::optional(x) : std::nullopt}};
  };
  EXPECT_THAT(error_of([&] { parallel.apply(uneven, noise({4})); }),
              says(R"(result["aux"])", "replica 1 has no value"));
}

TEST_P(Values, ResultsWithoutABatchAxisMustAgree) {
  DataParallel parallel(make_kit, place(2));
  const auto x = noise({5, 4});
  const auto run = [&](const std::function<Tensor(Net&, Tensor)>& fn) {
    return parallel.apply(fn, x);
  };
  EXPECT_TRUE(close(run([](Net& net, const Tensor&) { return net->in->weight.sum(0); }),
                    make_kit()->in->weight.sum(0)));
  EXPECT_THAT(error_of([&] { run([](Net&, const Tensor& own) { return own.mean(); }); }),
              says("no batch axis", "dp::Loss"));
  EXPECT_THAT(error_of([&] { run([](Net&, const Tensor& own) { return own.sum(0); }); }),
              says("no batch axis", "dp::Loss"));
  EXPECT_THAT(
      error_of([&] { parallel.apply([](Net&, const Tensor& own) { return own.size(0); }, x); }),
      says("has 3", "has 2", "dp::Loss"));
  EXPECT_TRUE(
      close(parallel.apply([](Net&, const Tensor& own) { return Loss{own.sum(), own.numel()}; }, x),
            x.mean()));
  EXPECT_TRUE(
      close(parallel.apply([](Net&, const Tensor& own) { return along(0, own.flatten()); }, x),
            x.flatten()));
}

TEST_P(Values, RaggedResultsArePaddedOrExplained) {
  const auto x = noise({3, 4}).requires_grad_();
  const auto lengths = torch::tensor({4, 1, 2});
  const auto trim = [](Net&, const Tensor& own, const Tensor& sizes) {
    return own.narrow(1, 0, sizes.max().item<int64_t>());
  };
  const auto valid = torch::arange(4) < lengths.unsqueeze(1);
  const auto expected = torch::where(valid, x, -1);

  DataParallel parallel(make_kit, place(3));
  EXPECT_THAT(error_of([&] { parallel.apply(trim, x, lengths); }),
              says("replica 0", "[1, 4]", "replica 1", "[1, 1]", "dp::padded", "pad_value"));
  const auto y = parallel.apply(
      [&](Net& net, const Tensor& own, const Tensor& sizes) {
        return along(1, padded(trim(net, own, sizes).t(), -1));
      },
      x, lengths);
  EXPECT_TRUE(close(y.t(), expected));
  y.sum().backward();
  EXPECT_TRUE(close(x.grad(), valid.to(torch::kDouble)));
  EXPECT_TRUE(
      close(DataParallel(make_kit, place(3), {.pad_value = -1}).apply(trim, x, lengths), expected));
}

TEST_P(Values, AReplicaMayWorkOnItsOwnRowsInPlace) {
  DataParallel parallel(make_kit, place(3));
  auto reference = make_kit();
  const auto x = noise({6, 4});
  const auto step = [](Net& net, Tensor own) { return testing::plain_loss(net, own.relu_()); };
  parallel.apply(step, x.clone()).backward();
  testing::reference_step(reference, step, x.clone());
  EXPECT_TRUE(testing::same_gradients(*parallel.module(), *reference));
}

TEST_P(Values, ChangingASharedArgumentInPlaceIsAnError) {
  DataParallel parallel(make_kit, place(2));
  const auto change = [](Net&, const Tensor&, const Tensor& table) {
    if (replica_index() == 0) table.add_(1);
  };
  EXPECT_THAT(
      error_of([&] { parallel.apply(change, noise({2}), shared(noise({3}).to(first_device()))); }),
      says("argument 2", "clone()"));
}

}  // namespace
}  // namespace tutti::dp
