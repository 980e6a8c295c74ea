"""The CPU worker's measured rates: what is listed, and when it is measured."""

import json
import os
import signal

import pytest

from wire import Connection


def describe(daemon):
    Connection(daemon.socket).open_queue()  # so that the worker has spoken, and not the cache
    return json.loads(daemon.jmctl("query", "--json").stdout)["devices"][0]


def measurements(daemon):
    return daemon.log().count("measured its rates")


def test_each_type_and_precision_has_a_rate(daemon):
    device = describe(daemon)
    rates = {(rate["type"], rate["precision"]): rate["flops"] for rate in device["rates"]}
    kernels = device["kernels"]
    assert set(rates) == {(k["a"], k["precision"]) for k in kernels if k["a"] and k["a"] == k["b"]}
    assert all(1e5 < flops < 1e16 for flops in rates.values())
    assert device["link_rate"] == 0
    text = daemon.jmctl("query").stdout
    listed = text.split("GFLOP/s:")[1].split("block IO")[0]
    printed = {name: float(giga) * 1e9 for name, giga in map(str.split, listed.split(","))}
    expected = {
        f"{name}/{precision}".removesuffix("/full"): rates[name, precision] for name, precision in rates
    }
    assert printed == pytest.approx(expected, rel=0.06)
    assert "link:" not in text


def test_rates_are_measured_once_and_again_by_a_rescan(start_daemon, tmp_path):
    env = {"XDG_CACHE_HOME": str(tmp_path)}
    first = start_daemon(env=env)
    rates = describe(first)["rates"]
    assert measurements(first) == 1

    second = start_daemon(env=env)
    assert describe(second)["rates"] == rates
    os.kill(Connection(second.socket).worker_pid(), signal.SIGKILL)
    assert describe(second)["rates"] == rates
    assert measurements(second) == 0

    third = start_daemon(env=env)
    admin = Connection(third.socket)
    admin.call(rescan={})
    assert measurements(third) == 1
    assert describe(third)["rates"] != rates


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two cores")
def test_rates_of_other_cores_are_not_served(start_daemon, tmp_path):
    env = {"XDG_CACHE_HOME": str(tmp_path)}
    rates = describe(start_daemon(env=env))["rates"]
    bound = start_daemon(env=env, launcher=["taskset", "-c", min(os.sched_getaffinity(0))])
    assert json.loads(bound.jmctl("query", "--json").stdout)["devices"][0]["rates"] != rates
