// Fits a picture with Gaussian points, which are split and pruned by their gradients. There is no
// module, only a tensor. The program trains with plain LibTorch and with Tutti, and compares. It
// resumes from FOLDER, and with STEP it kills itself after that step.
//
//   splats FOLDER [DEVICES [STEP]]

#include <torch/torch.h>

#include <csignal>
#include <iostream>
#include <string>

#include "comparison.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/train/checkpoints.h"

namespace dp = tutti::dp;
using examples::share;
using torch::Tensor;

constexpr int64_t kSteps = 10;

// Points [n, 6] have a place, the logarithm of a sharpness, and a colour. Pixels [rows, 2] -> their
// colours [rows, 3].
Tensor render(const Tensor& points, const Tensor& pixels) {
  const Tensor distances = (pixels.unsqueeze(1) - points.narrow(1, 0, 2)).square().sum(2);
  return (-distances * points.select(1, 2).exp()).exp().mm(points.narrow(1, 3, 3));
}

Tensor first_points(c10::Device device) {
  torch::manual_seed(1);
  Tensor points = torch::rand({12, 6}, torch::kDouble);
  points.select(1, 2) += 3;
  return points.to(device).requires_grad_();
}

// Every rank has the whole gradient, so all make the same choice.
void split_and_prune(Tensor& points, torch::optim::Adam& optimizer) {
  const torch::NoGradGuard no_grad;
  const Tensor pull = points.grad().narrow(1, 0, 2).norm(2, 1);
  const Tensor kept = (pull > 0.25 * pull.mean()).nonzero().flatten();
  const Tensor split = (pull > pull.mean()).nonzero().flatten();
  const Tensor rows = torch::cat({kept, split});
  Tensor next = points.index_select(0, rows);
  next.slice(0, kept.numel()) -= 0.05 * points.grad().index_select(0, split).sign();

  auto& state = static_cast<torch::optim::AdamParamState&>(
      *optimizer.state().at(points.unsafeGetTensorImpl()));
  state.exp_avg(state.exp_avg().index_select(0, rows));
  state.exp_avg_sq(state.exp_avg_sq().index_select(0, rows));
  points.set_data(next);
}

void update(int64_t step, Tensor& points, torch::optim::Adam& optimizer) {
  optimizer.step();
  if (step % 3 == 2) split_and_prune(points, optimizer);
  optimizer.zero_grad();
}

examples::Outcome train_plain(const Tensor& pixels, const Tensor& colours) {
  Tensor points = first_points(torch::kCPU);
  torch::optim::Adam optimizer({points}, 2e-2);
  examples::Outcome outcome;
  for (int64_t step = 0; step < kSteps; ++step) {
    const Tensor loss = torch::mse_loss(render(points, pixels), colours);
    loss.backward();
    // A graph that lived on would hold the points to their old size.
    outcome.losses.push_back(loss.detach());
    update(step, points, optimizer);
  }
  outcome.weights = {points};
  return outcome;
}

int main(int argc, char** argv) {
  if (argc < 2) {
    std::cerr << "usage: splats FOLDER [DEVICES [STEP]]\n";
    return 1;
  }
  const Tensor side = torch::linspace(0, 1, 25, torch::kDouble);
  const Tensor pixels = torch::cartesian_prod({side, side});
  const Tensor colours = torch::cat({(6 * pixels).sin().square(), pixels.prod(1, true)}, 1);

  const auto group = dp::ProcessGroup::from_environment();
  dp::DataParallel parallel(tutti::device::select(argc > 2 ? argv[2] : "auto"), {.group = group});
  Tensor points = first_points(parallel.devices()[0]);
  torch::optim::Adam optimizer({points}, 2e-2);
  Tensor losses = torch::empty({0}, torch::kDouble);
  tutti::train::Checkpoints checkpoints(argv[1], group);
  checkpoints.add_resizable("points", points)
      .add_resizable("losses", losses)
      .add("optimizer", optimizer);

  const auto loss_fn = [](Tensor points, Tensor pixels, Tensor colours) {
    return dp::Loss{(render(points, pixels) - colours).square().sum(), colours.numel()};
  };
  for (int64_t step = checkpoints.resume().step; step < kSteps; ++step) {
    if (group.rank() == 0)
      std::cout << "Step " << step + 1 << ": " << points.size(0) << " points\n" << std::flush;
    const Tensor loss =
        parallel.backward(loss_fn, dp::shared(points), share(pixels, group), share(colours, group));
    losses = torch::cat({losses, loss.cpu().view({1})});
    update(step, points, optimizer);
    checkpoints.save({.step = step + 1});
    if (argc > 3 && std::to_string(step + 1) == argv[3]) std::raise(SIGKILL);
  }
  return examples::compare(train_plain(pixels, colours), {losses.unbind(), {points}, {}}, group,
                           1e-12);
}
