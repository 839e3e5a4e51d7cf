// A physics-informed network inside an MPI program. The last rank stands for the host's solver, and
// gives the values on the boundary. The others solve Poisson's equation on the unit square with
// LBFGS, with plain LibTorch and with Tutti, and compare. The argument is a device spec.
//
//   mpiexec -n 3 pinn cpu

#include <mpi.h>
#include <torch/torch.h>

#include <functional>
#include <numbers>
#include <string>
#include <vector>

#include "comparison.h"
#include "tutti/dp/data_parallel.h"

namespace dp = tutti::dp;
namespace nn = torch::nn;
using examples::share;
using torch::Tensor;

// Any communicator becomes a group in this way.
dp::ProcessGroup group_of(MPI_Comm communicator) {
  int rank = 0, size = 0;
  MPI_Comm_rank(communicator, &rank);
  MPI_Comm_size(communicator, &size);
  return dp::ProcessGroup::join(rank, size, [&](const std::string& own) {
    const int length = static_cast<int>(own.size());
    std::string all(own.size() * size, ' ');
    MPI_Allgather(own.data(), length, MPI_CHAR, all.data(), length, MPI_CHAR, communicator);
    std::vector<std::string> each;
    for (int i = 0; i < size; ++i) each.push_back(all.substr(i * own.size(), own.size()));
    return each;
  });
}

nn::Sequential make_net() {
  nn::Sequential net(nn::Linear(2, 16), nn::Tanh(), nn::Linear(16, 16), nn::Tanh(),
                     nn::Linear(16, 1));
  net->to(torch::kDouble);
  return net;
}

// Points [rows, 2] -> the solution [rows, 1]. Its Laplacian is -2 pi^2 times itself.
Tensor solution(const Tensor& points) { return (std::numbers::pi * points).cos().prod(1, true); }

// Points [rows, 2] -> how far the network is from the equation, [rows, 1].
Tensor residual(nn::Sequential& net, const Tensor& points) {
  const Tensor x = points.detach().requires_grad_();
  const auto slopes = [&](const Tensor& y) {
    return torch::autograd::grad({y.sum()}, {x}, {}, true, /*create_graph=*/true)[0];
  };
  const Tensor first = slopes(net->forward(x));
  const Tensor laplacian =
      slopes(first.select(1, 0)).narrow(1, 0, 1) + slopes(first.select(1, 1)).narrow(1, 1, 1);
  return laplacian + 2 * std::numbers::pi * std::numbers::pi * solution(points);
}

// `differentiate` adds the loss's gradient to the network's, and returns the loss. Each step is one
// line search. LBFGS magnifies rounding, so longer runs part as two plain ones would.
examples::Outcome solve(nn::Sequential& net, const std::function<Tensor()>& differentiate) {
  torch::optim::LBFGS optimizer(
      net->parameters(),
      torch::optim::LBFGSOptions().max_iter(1).max_eval(25).line_search_fn("strong_wolfe"));
  examples::Outcome outcome;
  for (int step = 0; step < 10; ++step) {
    outcome.losses.push_back(optimizer.step([&] {
      optimizer.zero_grad();
      return differentiate();
    }));
  }
  outcome.add(*net);
  return outcome;
}

int train(const Tensor& inside, const Tensor& edge, const Tensor& values,
          const dp::ProcessGroup& group, const char* devices) {
  torch::manual_seed(1);
  nn::Sequential plain = make_net();
  auto expected = solve(plain, [&] {
    Tensor loss =
        residual(plain, inside).square().mean() + torch::mse_loss(plain->forward(edge), values);
    loss.backward();
    return loss;
  });
  expected.losses.push_back(residual(plain, inside).abs().mean());

  torch::manual_seed(1);
  dp::DataParallel parallel(make_net, tutti::device::select(devices), {.group = group});
  // Each term is a mean over its own batch.
  const auto loss_fn = [](nn::Sequential& net, Tensor inside, std::pair<Tensor, Tensor> edge) {
    const Tensor misfit = net->forward(edge.first) - edge.second;
    return dp::Loss{residual(net, inside).square().sum(), inside.size(0)} +
           dp::Loss{misfit.square().sum(), misfit.size(0)};
  };
  auto outcome = solve(parallel.module(), [&] {
    return parallel.backward(loss_fn, share(inside, group),
                             dp::own_rows(std::pair(share(edge, group), share(values, group))));
  });
  outcome.losses.push_back(parallel.evaluate(
      [](nn::Sequential& net, Tensor inside) {
        return dp::Loss{residual(net, inside).abs().sum(), inside.size(0)};
      },
      share(inside, group)));
  // The losses begin near 100, so they are compared as ratios.
  for (size_t i = 0; i < outcome.losses.size(); ++i) {
    outcome.losses[i] = outcome.losses[i].cpu() / expected.losses[i];
    expected.losses[i] = torch::ones({});
  }
  return examples::compare(expected, outcome, group, 1e-12);
}

int main(int argc, char** argv) {
  // Tutti has threads, but only this one calls MPI.
  int rank = 0, size = 0, provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);

  torch::manual_seed(0);
  const Tensor inside = torch::rand({101, 2}, torch::kDouble);
  Tensor edge = torch::rand({23, 2}, torch::kDouble);
  edge.slice(0, 0, 12).select(1, 0).round_();
  edge.slice(0, 12).select(1, 1).round_();
  const int solver = size - 1;
  const Tensor values = rank == solver ? solution(edge) : edge.new_empty({edge.size(0), 1});
  MPI_Bcast(values.data_ptr(), static_cast<int>(values.numel()), MPI_DOUBLE, solver,
            MPI_COMM_WORLD);

  const bool trains = rank != solver || size == 1;
  MPI_Comm part = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, trains ? 0 : MPI_UNDEFINED, rank, &part);
  const int status =
      trains ? train(inside, edge, values, group_of(part), argc > 1 ? argv[1] : "auto") : 0;
  MPI_Finalize();
  return status;
}
