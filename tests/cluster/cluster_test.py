"""Jobs on three machines, which are namespaces of this one. tests/cluster/run starts it."""

import re
import sys
import tempfile
import time
import unittest
from pathlib import Path

from tests.cluster.network import MACHINES, Machine, ipv4, ipv6, isolate

RANK = "bazel-bin/tests/processes/rank"
ELASTIC = "bazel-bin/tests/cluster/elastic"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--max-restarts=5"]
LAUNCH = "bazel-bin/dp/launcher/launch"
TRAIN = ["bazel-bin/asr/train", "--devices=cpu", "--epochs=2", "--timeout=40", "--resume"]
# The longest wait for anything that should happen.
PATIENCE = 600


def milliseconds_taken(rank: Machine) -> int:
    return int(re.findall(r"\((\d+) ms total", rank.output())[0])


class ClusterTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.machines: list[Machine] = []

    def tearDown(self) -> None:
        for machine in self.machines:
            machine.cut_power()
            print(f"\n--- {machine.log.name}\n{machine.output()}")

    def start(self, index: int, command: list[str], **variables: str) -> Machine:
        log = self.folder / f"{len(self.machines)}-node{index}.log"
        self.machines.append(Machine(index, log, command, variables))
        return self.machines[-1]

    def expect_status(self, machines: list[Machine], status: int) -> None:
        for machine in machines:
            self.assertEqual(machine.process.wait(PATIENCE), status, machine.log.name)


class Addresses(ClusterTest):
    def start_ranks(self, masters: list[str], **variables: str) -> list[Machine]:
        command = [RANK, "--gtest_filter=Ranks.CollectivesSpanThem"]
        variables["WORLD_SIZE"] = str(MACHINES)
        return [
            self.start(index, command, RANK=str(index), MASTER_ADDR=master, **variables)
            for index, master in enumerate(masters)
        ]

    def expect_ranks_agree(self, masters: list[str], **variables: str) -> None:
        ranks = self.start_ranks(masters, **variables)
        self.expect_status(ranks, 0)
        for rank in ranks:
            self.assertIn("[  PASSED  ] 1 test", rank.output())

    def test_a_name_that_is_loopback_on_its_own_machine(self) -> None:
        self.expect_ranks_agree(["node0"] * 3)

    def test_loopback_on_the_first_machine_only(self) -> None:
        self.expect_ranks_agree(["localhost", ipv4(0), ipv4(0)], LOCAL_WORLD_SIZE="1")

    def test_ipv6(self) -> None:
        self.expect_ranks_agree(["::1", ipv6(0), ipv6(0)], LOCAL_WORLD_SIZE="1")

    def test_a_store_that_stays_on_loopback_says_so(self) -> None:
        ranks = self.start_ranks(["127.0.0.1", ipv4(0), ipv4(0)], TIMEOUT_SECONDS="5")
        self.expect_status(ranks, 1)
        self.assertIn("Other machines cannot reach 127.0.0.1", ranks[0].output())
        self.assertIn(f"cannot reach rank 0 at {ipv4(0)}:29500", ranks[1].output())

    def test_a_wrong_interface_wins_and_is_named_within_the_time_out(self) -> None:
        ranks = self.start_ranks(["node0"] * 3, GLOO_SOCKET_IFNAME="lo", TIMEOUT_SECONDS="30")
        self.expect_status(ranks, 1)
        for rank in ranks:
            self.assertRegex(rank.output(), "cannot connect to each other: .*IFNAME=lo")
            self.assertLess(milliseconds_taken(rank), 30_000)

    def test_machines_that_reach_only_the_store_fail_within_the_time_out(self) -> None:
        variables = {"WORLD_SIZE": "3", "MASTER_ADDR": "node0", "TIMEOUT_SECONDS": "10"}
        command = [RANK, "--gtest_filter=Ranks.CollectivesSpanThem"]
        fenced = [self.start(index, command, RANK=str(index), **variables) for index in (1, 2)]
        for machine in fenced:
            machine.fence()
        first = self.start(0, command, RANK="0", **variables)
        self.expect_status([first, *fenced], 1)
        for rank in fenced:
            self.assertRegex(rank.output(), "cannot connect to each other: .*firewall")
            # One time-out for meeting, and one for connecting.
            self.assertLess(milliseconds_taken(rank), 20_000)

    def test_one_machine_keeps_gloo_on_loopback_whatever_its_address(self) -> None:
        # Rank 0's store listens everywhere, so only rank 1 is asked.
        script = f"RANK=0 {RANK} $0 >/dev/null & RANK=1 {RANK} $0"
        command = ["sh", "-c", script, "--gtest_filter=Joins.AndListensOnLoopbackOnly"]
        machine = self.start(0, command, WORLD_SIZE="2", MASTER_ADDR=ipv4(0))
        self.expect_status([machine], 0)
        self.assertIn("[  PASSED  ] 1 test", machine.output())


class Replacement(ClusterTest):
    def start_agent(self, index: int, rendezvous: list[str], **variables: str) -> Machine:
        announce = 'echo "restart count $TORCHELASTIC_RESTART_COUNT"; exec "$@"'
        worker = ["sh", "-c", announce, "sh", *TRAIN, f"--out={self.folder}/job"]
        flags = ["--nnodes=3", *rendezvous, f"--node-rank={index}", "--no-python"]
        return self.start(index, TORCHRUN + flags + worker, **variables)

    def expect_job_outlives_a_machine(self, rendezvous: list[str], **variables: str) -> None:
        first, second, doomed = (self.start_agent(i, rendezvous, **variables) for i in range(3))
        deadline = time.monotonic() + PATIENCE
        while not list(self.folder.glob("job/checkpoint-*.safetensors")):
            self.assertIsNone(first.process.poll())
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.02)
        doomed.cut_power()
        # So the survivors count a restart, which the replacement knows nothing of.
        for survivor in (first, second):
            survivor.await_output("lost contact", PATIENCE)
        replacement = self.start_agent(2, rendezvous, **variables)
        self.expect_status([first, second, replacement], 0)
        self.assertIn("restart count 1", first.output())
        self.assertEqual(
            re.findall(r"restart count \d+", replacement.output()), ["restart count 0"]
        )
        self.assertRegex((self.folder / "job/train.log").read_text(), "Resuming after step [1-9]")

        first.cut_power()
        unbroken = [LAUNCH, "--nproc=3", "--", *TRAIN, f"--out={self.folder}/unbroken"]
        self.expect_status([self.start(0, unbroken)], 0)
        weights = [self.folder / run / "model.safetensors" for run in ("job", "unbroken")]
        self.assertTrue(weights[0].read_bytes() == weights[1].read_bytes(), "the weights differ")

    def test_with_a_store_that_outlives_the_attempts(self) -> None:
        self.expect_job_outlives_a_machine(["--master-addr=node0"])

    def test_with_an_elastic_rendezvous(self) -> None:
        # Without the variable, a new agent waits for an address that the old ones never repeat.
        self.expect_job_outlives_a_machine(
            ["--rdzv-backend=c10d", "--rdzv-endpoint=node0"], TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1"
        )


class Resizing(ClusterTest):
    def start_agent(self, index: int) -> Machine:
        rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=node0"]
        # By default, two agents wait half a minute for a third.
        flags = ["--nnodes=2:3", *rendezvous, "--rdzv-conf=last_call_timeout=3", "--no-python"]
        worker = [ELASTIC, f"{self.folder}/job", str(self.folder)]
        return self.start(index, TORCHRUN + flags + worker, TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1")

    def await_all(self, machines: list[Machine], text: str) -> None:
        for machine in machines:
            machine.await_output(text, PATIENCE)

    def test_a_job_that_loses_a_machine_and_gains_one_writes_the_bytes_of_one_device(self) -> None:
        self.expect_status([self.start(2, [ELASTIC, f"{self.folder}/alone", str(self.folder)])], 0)
        self.machines[0].cut_power()

        gates = {step: self.folder / str(step) for step in (0, 4, 8)}
        for gate in gates.values():
            gate.touch()
        *survivors, doomed = (self.start_agent(index) for index in range(3))
        self.await_all([*survivors, doomed], "3 ranks from step 0 are at step 0.")
        gates[0].unlink()
        self.await_all([*survivors, doomed], "3 ranks from step 0 are at step 4.")
        doomed.cut_power()
        gates[4].unlink()
        self.await_all(survivors, "2 ranks from step 3 are at step 8.")
        machines = [*survivors, self.start_agent(2)]
        self.await_all(machines, "3 ranks from step 6 are at step 8.")
        gates[8].unlink()
        self.expect_status(machines, 0)

        weights = [self.folder / run / "model.safetensors" for run in ("job", "alone")]
        self.assertTrue(weights[0].read_bytes() == weights[1].read_bytes(), "the weights differ")


if __name__ == "__main__":
    isolate()
    # The machines' logs are shown only for a test that fails.
    unittest.main(buffer=True, verbosity=2)
