// A convolutional GAN with BatchNorm in both networks and a gradient penalty. Each network has its
// own wrapper and optimizer, and each one's loss runs through the other. The program trains with
// plain LibTorch and with Tutti, and compares. The argument is a device spec, `auto` by default.
//
//   ./bazelw run //examples:gan -- 2xcpu
//   ./bazelw run //dp:launch -- --nproc=3 -- bazel-bin/examples/gan cpu

#include <torch/torch.h>

#include <vector>

#include "tutti/device/policy.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/examples/comparison.h"

namespace dp = tutti::dp;
namespace nn = torch::nn;
using examples::share;
using torch::Tensor;

// Noise [rows, 6, 1, 1] -> images [rows, 1, 8, 8].
nn::Sequential make_generator() {
  nn::Sequential net(nn::ConvTranspose2d(nn::ConvTranspose2dOptions(6, 8, 4).bias(false)),
                     nn::BatchNorm2d(8), nn::ReLU(),
                     nn::ConvTranspose2d(nn::ConvTranspose2dOptions(8, 1, 4).stride(2).padding(1)),
                     nn::Tanh());
  net->to(torch::kDouble);
  return net;
}

// Images [rows, 1, 8, 8] -> logits [rows, 1], high for images that look real.
nn::Sequential make_discriminator() {
  nn::Sequential net(nn::Conv2d(nn::Conv2dOptions(1, 8, 4).stride(2).padding(1).bias(false)),
                     nn::BatchNorm2d(8), nn::LeakyReLU(nn::LeakyReLUOptions().negative_slope(0.2)),
                     nn::Conv2d(8, 1, 4), nn::Flatten());
  net->to(torch::kDouble);
  return net;
}

struct Batch {
  // `mix` [rows, 1, 1, 1] picks the point between a real and a fake image where the penalty is
  // taken.
  Tensor real, noise, mix;
};

// Both return a loss for each row, [rows, 1].
Tensor discriminator_losses(nn::Sequential& net, Tensor real, Tensor fake, Tensor mix) {
  const Tensor on_real = torch::softplus(-net->forward(real));
  const Tensor on_fake = torch::softplus(net->forward(fake));
  const Tensor between = (mix * real + (1 - mix) * fake).requires_grad_();
  const Tensor slope = torch::autograd::grad({net->forward(between).sum()}, {between}, {},
                                             /*retain_graph=*/true, /*create_graph=*/true)[0];
  return on_real + on_fake + 10 * (slope.flatten(1).norm(2, 1, /*keepdim=*/true) - 1).square();
}
Tensor generator_losses(Tensor logits) { return torch::softplus(-logits); }

void set_trainable(nn::Sequential& net, bool trainable) {
  for (Tensor& weight : net->parameters()) weight.requires_grad_(trainable);
}

examples::Outcome train_plain(const std::vector<Batch>& batches) {
  torch::manual_seed(1);
  nn::Sequential generator = make_generator();
  torch::manual_seed(2);
  nn::Sequential discriminator = make_discriminator();
  torch::optim::Adam generator_optimizer(generator->parameters(), 1e-3);
  torch::optim::Adam discriminator_optimizer(discriminator->parameters(), 1e-3);

  examples::Outcome outcome;
  for (const auto& [real, noise, mix] : batches) {
    discriminator_optimizer.zero_grad();
    const Tensor fake = generator->forward(noise).detach();
    const Tensor discriminator_loss = discriminator_losses(discriminator, real, fake, mix).mean();
    discriminator_loss.backward();
    discriminator_optimizer.step();

    set_trainable(discriminator, false);
    generator_optimizer.zero_grad();
    const Tensor generator_loss =
        generator_losses(discriminator->forward(generator->forward(noise))).mean();
    generator_loss.backward();
    generator_optimizer.step();
    set_trainable(discriminator, true);

    outcome.losses.insert(outcome.losses.end(), {discriminator_loss, generator_loss});
  }
  outcome.add(*generator);
  outcome.add(*discriminator);
  return outcome;
}

examples::Outcome train_with_tutti(const std::vector<Batch>& batches,
                                   const tutti::device::Placement& placement,
                                   const dp::ProcessGroup& group) {
  // One wrapper's function may call the other if they have the same placement and group. The other
  // network then runs on the same shard, and its BatchNorm still covers the whole batch.
  torch::manual_seed(1);
  dp::DataParallel generator(make_generator, placement, {.group = group});
  torch::manual_seed(2);
  dp::DataParallel discriminator(make_discriminator, placement, {.group = group});
  torch::optim::Adam generator_optimizer(generator.module()->parameters(), 1e-3);
  torch::optim::Adam discriminator_optimizer(discriminator.module()->parameters(), 1e-3);

  const auto discriminator_fn = [&](nn::Sequential& net, Tensor real, Tensor noise, Tensor mix) {
    const Tensor fake = generator.forward(noise).detach();
    return dp::Loss{.sum = discriminator_losses(net, real, fake, mix).sum(), .count = real.size(0)};
  };
  const auto generator_fn = [&](nn::Sequential& net, Tensor noise) {
    const Tensor logits = discriminator.forward(net->forward(noise));
    return dp::Loss{.sum = generator_losses(logits).sum(), .count = noise.size(0)};
  };

  examples::Outcome outcome;
  for (const auto& [real, noise, mix] : batches) {
    discriminator_optimizer.zero_grad();
    const Tensor discriminator_loss = discriminator.backward(
        discriminator_fn, share(real, group), share(noise, group), share(mix, group));
    discriminator_optimizer.step();

    set_trainable(discriminator.module(), false);
    generator_optimizer.zero_grad();
    const Tensor generator_loss = generator.backward(generator_fn, share(noise, group));
    generator_optimizer.step();
    set_trainable(discriminator.module(), true);

    outcome.losses.insert(outcome.losses.end(), {discriminator_loss, generator_loss});
  }
  outcome.add(*generator.module());
  outcome.add(*discriminator.module());
  return outcome;
}

int main(int argc, char** argv) {
  const auto group = dp::ProcessGroup::from_environment();
  const auto placement = tutti::device::select(argc > 1 ? argv[1] : "auto");

  // Every rank draws the whole batch, so the numbers do not depend on how it is split.
  torch::manual_seed(0);
  std::vector<Batch> batches;
  for (const int64_t rows : examples::kBatchSizes) {
    batches.push_back({.real = torch::randn({rows, 1, 8, 8}, torch::kDouble).tanh(),
                       .noise = torch::randn({rows, 6, 1, 1}, torch::kDouble),
                       .mix = torch::rand({rows, 1, 1, 1}, torch::kDouble)});
  }

  const auto plain = train_plain(batches);
  return examples::compare(plain, train_with_tutti(batches, placement, group), group);
}
