"""Sweeps and learning on a cluster, and what is said when a cluster is unfit or lost."""

import json
import socket
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest

import mdpkit
from mdpkit import loading
from mdpkit.cli import main
from mdpkit.cli import options as remote
from mdpkit.core import progress
from mdpkit.core.cluster import ClusterError

pytest.importorskip("distributed")

from tests.cluster.loopback import HOST, Loopback

MAZE = """
param slip = 0.1
grid file "maze.txt"
moves up, down, left, right slip slip { cost 1 }
tile "G" terminal
minimize total
"""


def after(count, action):
    """Call `action` at the report of progress with this number."""
    reports = []

    def listen(*report):
        reports.append(report)
        if len(reports) == count:
            action()

    return progress.listening(listen)


@pytest.mark.parametrize(
    "arguments",
    [
        ["sweep", "inventory", "--over", "capacity=-1..4"],
        ["learn", "dyna_maze", "--agent", "dyna-q", "--episodes", "3", "--runs", "4"],
    ],
)
def test_a_command_prints_the_same_as_locally(cluster, capsys, arguments):
    outputs = []
    for extra in [], ["--scheduler", cluster.address]:
        with pytest.raises(SystemExit, match="0"):
            main([*arguments, "--json", *extra])
        outputs.append(json.loads(capsys.readouterr().out))
    assert outputs[0] == outputs[1]


def test_the_life_of_a_cluster(tmp_path, monkeypatch):
    """One cluster serves all the losses, since its processes are slow to start."""
    (tmp_path / "maze.txt").write_text("S" + "." * 9 + "\n" + ("." * 10 + "\n") * 8 + "G" * 10)
    (tmp_path / "maze.mdp").write_text(MAZE)
    model, over = loading.read(tmp_path / "maze.mdp"), {"slip": [k / 1000 for k in range(300)]}
    for path in tmp_path.iterdir():
        path.unlink()
    with Loopback(0) as cluster:
        executor = cluster.client.get_executor(pure=False)
        with monkeypatch.context() as patch:
            patch.setattr("mdpkit.core.cluster.PATIENCE", 0.2)
            with pytest.raises(ClusterError, match="has no worker"):
                mdpkit.sweep(model, over, executor=executor)

        # A solve outlives a worker, whose shards the other one compiles again.
        cluster.add_workers(2)
        sharded = mdpkit.load("inventory", client=cluster.client)
        with after(3, cluster.workers[0].kill):
            solution = mdpkit.solve(sharded)
        local = mdpkit.solve(mdpkit.load("inventory"))
        assert cluster.workers[0].poll() is not None
        assert (np.abs(solution.values - local.values) <= solution.errors + local.errors).all()

        # A worker of another release is named.
        (tmp_path / "mdpkit-0.0.1.dist-info").mkdir()
        (tmp_path / "mdpkit-0.0.1.dist-info/METADATA").write_text("Name: mdpkit\nVersion: 0.0.1\n")
        cluster.paths.insert(0, tmp_path)
        cluster.add_workers(1)
        with pytest.raises(ClusterError, match=r"the worker tcp://\S+ has 0\.0\.1"):
            mdpkit.learn(local.mdp, mdpkit.QLearning(), steps=5, executor=executor)
        cluster.workers[-1].kill()
        while len(cluster.client.nthreads()) > 1:
            time.sleep(0.05)

        # A sweep needs no files, and keeps its finished points when the scheduler dies.
        with after(5, cluster.scheduler.kill):
            points = mdpkit.sweep(model, over, executor=executor).points
        assert points[:5] == mdpkit.sweep(model, {"slip": over["slip"][:5]}).points
        assert len(points) == 300
        assert "connection to the Dask scheduler is lost" in points[-1].error
        assert (points[0].is_lost, points[-1].is_lost) == (False, True)
        with pytest.raises(ClusterError, match="is lost"):
            mdpkit.solve(sharded)


def test_a_scheduler_that_does_not_answer_is_named(monkeypatch):
    monkeypatch.setattr("mdpkit.core.cluster.PATIENCE", 0.2)
    with socket.socket() as silent:
        silent.bind((HOST, 0))
        address = f"tcp://{HOST}:{silent.getsockname()[1]}"
        with pytest.raises(mdpkit.MdpError, match="no Dask scheduler"), remote.executor(address):
            pass


def test_an_until_that_cannot_be_pickled_is_named():
    mdp = mdpkit.load("dyna_maze")
    with (
        ProcessPoolExecutor(1, get_context("spawn")) as executor,
        pytest.raises(mdpkit.MdpError, match="until cannot be pickled"),
    ):
        mdpkit.learn(mdp, mdpkit.QLearning(), until=lambda policy: True, executor=executor)
