"""What random jobs do not show: the inventory, the choice of kernel, huge buffers, refusals and failures."""

import mmap
import os

import numpy as np
import pytest

from daemons import wait_until
from posing import PosingDaemon, describe
from wire import Connection, Refused, memfd
from work import MATRIX_BYTES, SIDE, Product, operand

DEVICE_LOST, OUT_OF_HOST_MEMORY, OUT_OF_DEVICE_MEMORY, UNKNOWN = (
    0x70000001,
    0x70000002,
    0x70000003,
    0x7FFFFFFE,
)
XMX_PAIRS = {("bf16", "bf16"), ("f16", "f16"), ("s8", "s8"), ("s8", "u8"), ("u8", "s8"), ("u8", "u8")}
GIB = 2**30


@pytest.fixture(scope="module")
def bmg():
    with PosingDaemon("bmg") as daemon:
        yield daemon


@pytest.fixture
def faulty(tmp_path):
    """A daemon with fail(FUNCTION, RESULT, SKIP), which makes one later call of its driver fail."""
    fault = tmp_path / "fault"

    def fail(function, result, skip=0):
        (tmp_path / "draft").write_text(f"{function} {result:x} {skip}")
        os.rename(tmp_path / "draft", fault)

    with PosingDaemon("bmg", ZE_TEST_FAULT=fault) as daemon:
        daemon.fail = fail
        describe(daemon)
        yield daemon


def new_product(daemon):
    return Product(Connection(daemon.socket).open_queue("ze:0"))


@pytest.mark.skipif(bool(os.environ.get("JM_SANITIZE")), reason="this build translates only BMG's modules")
class TestPoses:
    @pytest.mark.parametrize(
        "pose, arch, lanes, block_io, f64, kernels",
        [
            ("dg2", "dg2_g10", 8, False, False, {"xmx"}),
            ("pvc", "pvc", 16, True, True, {"xmx", "xmx_block"}),
            ("pvc_vg", "pvc_vg", None, True, True, set()),
            ("bmg", "bmg_g21", 16, True, True, {"xmx", "xmx_block"}),
            ("tgl", "tgllp", None, False, False, set()),
        ],
    )
    def test_inventory(self, pose, arch, lanes, block_io, f64, kernels):
        with PosingDaemon(pose) as daemon:
            device = describe(daemon)
        assert (device["arch"], device["memory"]) == (f"intel_gpu_{arch}", 16 * GIB)
        assert device["engine"] == ("xmx" if lanes else "vector")
        assert [device["block_io"][use] for use in ("load", "store", "prefetch")] == [block_io] * 3
        assert {kernel["name"] for kernel in device["kernels"]} == kernels | {"general", "apply"}
        assert not any(kernel["withdrawn"] for kernel in device["kernels"])
        assert any(kernel["a"] == "f64" for kernel in device["kernels"]) == f64
        rated = {rate["type"] for rate in device["rates"] if rate["flops"] > 0}
        assert rated == {kernel["a"] for kernel in device["kernels"] if kernel["a"]}
        assert device["link_rate"] > 0
        tiles = {(c["a"], c["b"], c["max_msize"], c["nsize"], c["ksize"]) for c in device["combinations"]}
        assert tiles == {(a, b, 8, lanes, 32 if a.endswith("8") else 16) for a, b in XMX_PAIRS if lanes}

    def test_auto_gives_every_client_the_same_model(self):
        with PosingDaemon("bmg,tgl,bmg,tgl", "--devices", "ze") as daemon:
            clients = [Connection(daemon.socket) for _ in range(4)]
            devices = [client.query("auto")[0] for client in clients]
        assert [device.name for device in devices] in (["ze:0", "ze:2"] * 2, ["ze:1", "ze:3"] * 2)

    def test_f64_on_dg2_is_refused_with_the_devices_that_can(self, tmp_path):
        (tmp_path / "x.txt").write_text("1 2\n")
        with PosingDaemon("dg2,pvc") as daemon:
            assert describe(daemon, "ze:0")["uuid"] != describe(daemon, "ze:1")["uuid"]
            for job in "gemm --random 8x8:8x8 --type a=f64,b=f64", f"apply y=x*x x={tmp_path}/x.txt":
                result = daemon.jmctl("submit", *job.split(), "--device", "ze:0")
                assert result.returncode != 0
                assert "f64" in result.stderr
                assert "these devices can: cpu:0, ze:1" in result.stderr


@pytest.mark.parametrize(
    "problem, options, kernel, reason",
    [
        ("40x64:64x48", "", "xmx_block", "2D block loads and stores"),
        ("40x64:64x48", "--layout b=ba", "xmx_block", "2D block loads and stores"),
        ("40x64:64x48", "--layout b=vnni", "xmx_block", "2D block loads and stores"),
        ("40x64:64x48", "--layout d=ba", "xmx_block", "2D block loads;"),
        ("40x64:64x48", "--layout a=ba", "xmx", "a is not row-major"),
        ("40x16:16x48", "", "xmx", "a has a width under 64 bytes"),
        ("40x64:64x50", "", "xmx", "b has a pitch that is not a multiple of 16 bytes"),
    ],
)
def test_2d_blocks_are_used_where_device_operands_allow(bmg, problem, options, kernel, reason):
    job = f"gemm --random {problem} --type a=bf16,b=bf16,d=f32 --repeat 2 {options}"
    report = bmg.submit(*job.split())
    assert report["resident"]
    assert report["kernel"] == kernel
    assert reason in report["reason"]


@pytest.mark.parametrize("terms, form", [(2, "folded into the kernel"), (30, "interpreted")])
def test_a_program_follows_a_sum_that_is_divided_along_k(bmg, terms, form):
    program = "d = " + " + ".join(f"acc*{n + 2}" for n in range(terms))
    report = bmg.submit("gemm", "--random", "9x3000:3000x20", "--type", "a=s8,b=u8", "--apply", program)
    assert form in report["reason"]


@pytest.mark.parametrize(
    "factors, c, d, form",
    [
        ("s32", "s32", "s32", "folded"),
        ("s32", "s32", "s64", "built in"),
        ("s32", "s64", "s64", "built in"),
        ("bf16", "bf16", "bf16", "built in"),
    ],
)
def test_beta_times_c_wraps_only_in_a_narrow_d(bmg, tmp_path, factors, c, d, form):
    (tmp_path / "c.txt").write_text("3 5\n7 9\n")
    types = f"a={factors},b={factors},c={c},d={d}"
    job = f"gemm --random 2x2:2x2 c={tmp_path}/c.txt beta=2147483647 --type {types}"
    assert form in bmg.submit(*job.split())["reason"]


def test_a_batch_strides_past_4_gib_in_a_device_buffer(bmg):
    product = new_product(bmg)
    queue, stride = product.queue, 9 * GIB // 2
    queue.call(allocate_buffer={"id": 2, "size": stride + 3 * MATRIX_BYTES})
    with memfd(6 * MATRIX_BYTES) as file:
        queue.call(file, map_buffer={"id": 3})
        values = np.frombuffer(mmap.mmap(file.fileno(), 0), np.float32).reshape(2, 3, SIDE, SIDE)
    values[:, :2] = np.random.default_rng(0).integers(1, 9, (2, 2, SIDE, SIDE))

    def batch(name, buffer, index):
        step = stride // 4 if buffer == 2 else 3 * SIDE * SIDE
        return operand(name, buffer, index * MATRIX_BYTES, (2, SIDE, SIDE), (step, SIDE, 1))

    def copy(source, target, index):
        return {
            "kind": "APPLY",
            "program": "y=x",
            "operands": [batch("x", source, index), batch("y", target, index)],
        }

    multiply = {"operands": [batch(name, 2, index) for index, name in enumerate("abd")]}
    for job in copy(3, 2, 0), copy(3, 2, 1), multiply, copy(2, 3, 2):
        queue.submit(job)
        assert queue.outcome() == "OK"
    np.testing.assert_array_equal(values[:, 2], values[:, 0] @ values[:, 1])


def test_long_jobs_do_not_shut_out_another_that_is_divided_along_k(bmg):
    """There are more of them than the device has areas for sums."""
    endless = [new_product(bmg) for _ in range(5)]
    tickets = [product.queue.submit(product.long_job()) for product in endless]
    product = new_product(bmg)
    product.queue.submit(product.long_job(k=300))
    assert product.queue.outcome() == "OK"
    np.testing.assert_array_equal(product.d, np.full((SIDE, SIDE), 300 * product.a[0, 0] * product.b[0, 0]))
    for product, ticket in zip(endless, tickets):
        product.queue.call(cancel={"ticket": ticket})
        assert product.queue.outcome() == "CANCELLED"


@pytest.mark.parametrize("function", ["zeMemAllocDevice", "zeContextMakeMemoryResident"])
def test_exhausted_memory_is_the_clients_error(faulty, function):
    product = new_product(faulty)
    faulty.fail(function, OUT_OF_DEVICE_MEMORY)
    with pytest.raises(Refused, match=f"NO_MEMORY: .*out of device memory in {function}"):
        product.queue.call(allocate_buffer={"id": 2, "size": GIB})
    product.queue.call(allocate_buffer={"id": 2, "size": GIB})
    product.check()


def test_a_refused_command_fails_only_its_job(faulty):
    for function, skip in ("AppendMemoryCopy", 0), ("AppendLaunchKernel", 0), ("AppendMemoryCopy", 1):
        product = new_product(faulty)
        faulty.fail(f"zeCommandList{function}", OUT_OF_HOST_MEMORY, skip)
        product.queue.submit(product.job())
        assert product.queue.outcome() == "NO_MEMORY"
        product.check()
    assert product.queue.connection.device("ze:0").restarts == 0


def test_a_failed_build_fails_only_its_job(faulty):
    job = "gemm --random 8x8:8x8 --apply d=-acc".split()
    faulty.fail("zeModuleCreate", UNKNOWN)
    result = faulty.jmctl("submit", *job, "--device", "ze:0")
    assert result.returncode == 1
    assert "zeModuleCreate failed with Level Zero error 0x7ffffffe" in result.stderr
    faulty.submit(*job)


@pytest.mark.parametrize("function", ["zeCommandListAppendLaunchKernel", "zeEventHostSynchronize"])
def test_device_loss_reaches_the_client_and_a_new_worker_follows(faulty, function):
    job = "gemm --random 8x8:8x8".split()
    faulty.fail(function, DEVICE_LOST)
    result = faulty.jmctl("submit", *job, "--device", "ze:0")
    assert result.returncode == 1
    assert "lost" in result.stderr
    wait_until(lambda: f"the GPU was lost in {function}" in faulty.log())
    faulty.submit(*job)
    assert Connection(faulty.socket).device("ze:0").restarts == 1


def test_wrong_xmx_sums_leave_the_vector_units():
    with PosingDaemon("bmg", ZE_TEST_BAD_XMX=1) as daemon:
        for kernel in describe(daemon)["kernels"]:
            assert bool(kernel["withdrawn"]) == kernel["name"].startswith("xmx")
        assert daemon.submit(*"gemm --random 40x64:64x48 --type a=bf16,b=bf16".split())["kernel"] == "general"


def test_a_driver_without_the_2d_block_functions_gets_plain_loads(tmp_path):
    (tmp_path / "fault").write_text("zeKernelCreate 78000018 0")
    with PosingDaemon("bmg", ZE_TEST_FAULT=tmp_path / "fault") as daemon:
        assert "the driver cannot build the 2D block kernels" in describe(daemon)["note"]
        assert daemon.submit(*"gemm --random 40x64:64x48 --type a=bf16,b=bf16".split())["kernel"] == "xmx"
