import bz2
import gzip
import io
import json
import lzma
import os
import resource
import stat
import zipfile

import ml_dtypes
import numpy as np
import pytest
from matrices import MATRIX, read, refusal


def npy(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


def npy_with_header(text):
    return b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text.encode() + bytes(48)


def npz(save=np.savez, **arrays):
    stream = io.BytesIO()
    save(stream, **arrays)
    return stream.getvalue()


def zipped(name, contents):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(name, contents)
    return stream.getvalue()


def with_header(header, values=bytes(64)):
    text = header if isinstance(header, str) else json.dumps(header)
    return len(text).to_bytes(8, "little") + text.encode() + values


def tensor(dtype="F64", shape=(2, 3), offsets=(0, 48)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def safetensors(tensors, dtype="F64"):
    header, values = {"__metadata__": {"format": "pt"}}, b""
    for name, array in tensors.items():
        header[name] = tensor(dtype, array.shape, (len(values), len(values) + array.nbytes))
        values += array.tobytes()
    return with_header(header, values)


def market(kind, body):
    return f"%%MatrixMarket matrix {kind}\n% a comment\n{body}"


def with_a_changed_value(contents):
    return contents.replace(MATRIX.tobytes(), (MATRIX + 1).tobytes())


@pytest.mark.parametrize("code", "? i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8 f16 c8 c16 c32".split())
def test_npy_types_versions_and_orders(jmctl, whole_numbers, code):
    x = whole_numbers(2, 3, 4, dtype=code)
    for version, byte_order, order in [((1, 0), "<", "F"), ((2, 0), ">", "C"), ((3, 0), ">", "F")]:
        y = read(jmctl, npy(x.astype(x.dtype.newbyteorder(byte_order), order), version))
        np.testing.assert_array_equal(y, x)
        assert y.dtype == {"f16": "f8", "c32": "c16"}.get(code, code)


def test_large_file_through_a_pipe(jmctl):
    x = np.arange(30000.0).reshape(100, 300)
    for contents, status in [(npy(x), 0), (npy(x)[:-9], 2)]:
        arguments = ["submit", "apply", "y = x", "x=/dev/stdin", "--layout", "x=ba", "-o", "y=/dev/stdout"]
        with jmctl.start(*arguments, stdin=-1, text=False) as process:
            out, errors = process.communicate(contents)
        assert process.returncode == status
        assert b"truncated" in errors if status else out == npy(x)


BAD_FILES = {
    "the file is empty": b"",
    "truncated: it holds 5 of its 6 values": npy(MATRIX)[:-1],
    "truncated: it ends within": npy(MATRIX)[:40],
    "version is 4.0": npy(MATRIX).replace(b"NUMPY\x01", b"NUMPY\x04"),
    "dtype '<U1'": npy(np.array(["a"])),
    "dtype '|O'": npy(np.array([None])),
    "records": npy(np.zeros(2, [("x", "f4")])),
    "more than the 8 dimensions": npy(np.zeros((1,) * 9)),
    "header is damaged": npy_with_header("{'descr': '<f8', 'fortran_order': False, 'shape': (-1,)}"),
    "too large": npy_with_header(
        "{'descr': '<f8', 'fortran_order': False, 'shape': (4294967296, 4294967296)}"
    ),
    "not .npy, .npz, safetensors or UTF-8 text": "1\t2\n".encode("utf-16"),
    "holds 2 arrays; pick one as FILE:NAME from p, q": npz(p=MATRIX, q=MATRIX),
    r"from w, \x1b[2J\x0a": safetensors({"w": MATRIX, "\x1b[2J\n": MATRIX}),
    " more\n": safetensors({f"layer.{i}": MATRIX for i in range(500)}),
    "holds no arrays": safetensors({}),
    "save a workbook as CSV": zipped("xl/workbook.xml", "<x/>"),
    "member is not a .npy array": zipped("a.npy", "1 2 3"),
    "truncated: it holds 4 of its 6": zipped("a.npy", npy(MATRIX)[:-9]),
    "damaged or truncated": npz(p=MATRIX)[:-30],
    "damaged: it is truncated": gzip.compress(b"1 2\n3 4\n")[:-4],
    "compressed with bzip2": bz2.compress(b"1 2"),
    "xz or zstd; unpack it": lzma.compress(b"1 2"),
    "SciPy sparse matrix": npz(format=b"csr", shape=(2, 3), data=MATRIX),
    "compressed twice": gzip.compress(gzip.compress(b"1")),
    "expands to over 16 MiB": gzip.compress(b"0 " * (1 << 20)) * 500,
    "over 100 times its size": gzip.compress(with_header({"w": tensor(offsets=(1 << 40, (1 << 40) + 48))}))
    + gzip.compress(bytes(1 << 20)) * 20,
    "truncated: it holds 3 of its 6": with_header({"w": tensor(offsets=(40, 88))}),
    "offsets do not match": with_header({"w": tensor(offsets=(0, 24))}),
    "not a list of sizes": with_header({"w": tensor(shape=(-2, -3))}),
    "dtype 'F4'": with_header({"w": tensor("F4")}),
    "duplicate object key": with_header('{"w": 1, "w": 2}'),
    "longer than 16 MiB": (1 << 30).to_bytes(8, "little") + b"{",
    "no kind of Matrix Market": market("array pattern general", "1 1\n"),
    "line 3: expected the numbers of rows, columns and entries": market("coordinate real general", "2 2\n"),
    "banner is not at the start": "% mine\n" + market("coordinate real general", "2 2 1\n1 1 5\n"),
    "must be square": market("array real symmetric", "2 3\n"),
    "line 4: expected a row and a column within": market("coordinate real general", "2 2 1\n0 1 5\n"),
    "line 4: expected one 64-bit integer": market("array integer general", "1 1\n1.5\n"),
    "line 4: expected one real value": market("array real general", "2 1\n1 2\n"),
    "holds 1 of its 99999999999 entries": market("coordinate real general", "2 2 99999999999\n1 1 5\n"),
    "line 5: there are more entries": market("array real general", "1 1\n1\n2\n"),
    "entries in both": market("coordinate real symmetric", "2 2 2\n1 2 5\n2 1 5\n"),
    "zeros on its diagonal": market("coordinate real skew-symmetric", "2 2 1\n1 1 5\n"),
    "does not fit in 64 bits": market("coordinate integer general", f"1 1 2\n1 1 {2**62}\n1 1 {2**62}\n"),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_bad_files(offline, message):
    text = refusal(offline, BAD_FILES[message])
    assert text.startswith("jmctl: x=input: ") and message in text


def test_npy_header_from_another_writer(jmctl):
    contents = npy_with_header('{"shape":(2L,3L),"fortran_order":False,"descr":"<f8"}')
    np.testing.assert_array_equal(read(jmctl, contents), np.zeros((2, 3)))


DENSE = market("array real general", "2 3\n1.5\n4\n-2\n.25\n3\n1234.5\n")
CONTAINERS = {
    "npz": npz(w=MATRIX),
    "compressed npz": npz(np.savez_compressed, w=np.asfortranarray(MATRIX)),
    "safetensors": safetensors({"w": MATRIX}),
    "safetensors that starts like gzip": with_header(
        json.dumps({"w": tensor()}).ljust(0x8B1F), MATRIX.tobytes()
    ),
    "mtx": DENSE.encode(),
    "npy": npy(MATRIX),
    "text": b"1.5 -2 3\n4 .25 1234.5",
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_formats_plain_and_gzipped_through_a_pipe(jmctl, name):
    contents = CONTAINERS[name]
    np.testing.assert_array_equal(read(jmctl, contents), MATRIX)
    for piped in contents, gzip.compress(contents[:5]) + gzip.compress(contents[5:]):
        with jmctl.start(
            "submit", "apply", "y = x", "x=/dev/stdin", "-o", "y=/dev/stdout", stdin=-1, text=False
        ) as process:
            assert process.communicate(piped)[0] == npy(MATRIX)


@pytest.mark.parametrize(
    "contents",
    [npz(w=MATRIX), gzip.compress(npy(MATRIX), 0), gzip.compress(safetensors({"w": MATRIX}), 0)],
    ids=range(3),
)
def test_checksums_are_verified(jmctl, contents):
    assert "the archive is damaged" in refusal(jmctl, with_a_changed_value(contents))


def test_an_array_may_expand_to_its_declared_size(jmctl):
    x = np.zeros((4500, 4000), "u1")
    x[-1, -1] = 7
    (jmctl.folder / "a.npz").write_bytes(npz(np.savez_compressed, x=x))
    assert np.array_equal(jmctl.gemm("a=a.npz", b=np.ones(4000, "u1")), x[:, -1])


def test_a_sparse_matrix_larger_than_memory_is_refused(jmctl):
    (jmctl.folder / "x").write_text(market("coordinate real general", "9999999 9999999 1\n1 1 5\n"))
    assert "this machine's memory" in jmctl.submit("apply", "y = x", "x=x", status=1).stderr


@pytest.mark.parametrize(
    "pack", [lambda arrays: npz(**arrays), safetensors, lambda arrays: gzip.compress(safetensors(arrays))]
)
def test_a_member_is_picked_by_name(jmctl, pack):
    (jmctl.folder / "7b:v2").write_bytes(pack({"w": MATRIX.T, "dense/w:0": MATRIX, "z": -MATRIX}))
    np.testing.assert_array_equal(jmctl.gemm("a=7b:v2:dense/w:0", "b=7b:v2:w"), MATRIX @ MATRIX.T)
    assert "no array named 'v'; it holds w, dense/w:0, z" in jmctl.refusal("apply", "y = x", "x=7b:v2:v")


def test_a_file_goes_before_a_member(jmctl):
    (jmctl.folder / "x").write_text("1")
    assert "have arrays to pick by name" in jmctl.refusal("apply", "y = x", "x=x:w")
    (jmctl.folder / "x:w").write_text("2")
    assert jmctl.apply("y = x", "x=x:w").item() == 2


TENSOR_TYPES = {
    **{
        f"{kind}{bits}": f"{kind.lower()}{bits // 8}"
        for kind in "IUF"
        for bits in (8, 16, 32, 64)
        if f"{kind}{bits}" != "F8"
    },
    "BOOL": "?",
    "C64": "c8",
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
}


@pytest.mark.parametrize("name", TENSOR_TYPES)
def test_safetensors_types_are_read_and_written(jmctl, name):
    x = np.arange(6).reshape(1, 2, 3).astype(TENSOR_TYPES[name])
    (jmctl.folder / "x").write_bytes(safetensors({"w": x}, name))
    jmctl.submit("apply", "y = x", "x=x", "y=x", "--layout", "y=cba", "-o", "y=y.safetensors")
    saved = (jmctl.folder / "y.safetensors").read_bytes()
    end = 8 + int.from_bytes(saved[:8], "little")
    assert json.loads(saved[8:end]) == {"y": tensor(name, [1, 2, 3], [0, x.nbytes])}
    assert end % 8 == 0 and saved[end:] == x.tobytes()
    np.testing.assert_array_equal(
        jmctl.apply("y = x", "x=y.safetensors", "--type", "y=c128"), x.astype("c16")
    )


def test_saving_several_tensors_in_one_file(jmctl):
    for scale in 1, 2:
        outputs = "-o", "p=two.safetensors:first", "-o", "q=two.safetensors"
        jmctl.submit("apply", "p = x > 0; q = s*x", *outputs, x=MATRIX, s=scale)
    np.testing.assert_array_equal(jmctl.apply("y = x", "x=two.safetensors:first"), MATRIX > 0, strict=True)
    np.testing.assert_array_equal(jmctl.apply("y = x", "x=two.safetensors:q"), 2 * MATRIX)
    outputs = "-o", "p=new.safetensors:q", "-o", "q=new.safetensors"
    assert "saves both" in jmctl.refusal("apply", "p = x; q = x", *outputs, x=MATRIX)


def test_gzipped_savetxt_of_mostly_zeros(jmctl):
    np.savetxt(jmctl.folder / "eye.gz", np.eye(900))
    np.testing.assert_array_equal(jmctl.apply("y = x", "x=eye.gz"), np.eye(900))


def test_saving_a_named_tensor_loses_no_other(jmctl):
    for scale in 1, 2:
        jmctl.submit("apply", "y = s*x", "-o", 'y=y.safetensors:é"w', x=MATRIX, s=scale)
    np.testing.assert_array_equal(jmctl.apply("y = x", 'x=y.safetensors:é"w'), 2 * MATRIX)
    (jmctl.folder / "m.safetensors").write_bytes(safetensors({"v": MATRIX, "w": MATRIX}))
    for destination in "y.safetensors:w", "m.safetensors:w", "m.safetensors":
        assert "would be lost" in jmctl.refusal("apply", "y = x", "-o", f"y={destination}", x=MATRIX)


@pytest.mark.parametrize(
    "name, message",
    [
        ("y.safetensors", "has no c128"),
        *((name, "does not write") for name in ("y.csv.gz", "y.npz", "y.xlsx", "y.mat")),
    ],
)
def test_formats_that_cannot_be_written(offline, name, message):
    assert message in offline.refusal("apply", "y = x", "-o", f"y={name}", x=MATRIX * 1j)


@pytest.mark.parametrize(
    "kind, body, expected",
    [
        ("coordinate real general", "2 3 3\n2 3 1.5\n\n1 1 -2\n2 3 1D0\n", [[-2.0, 0, 0], [0, 0, 2.5]]),
        ("coordinate real general", "1 2 0\n", [[0.0, 0]]),
        ("coordinate integer general", f"1 1 1\r\n1 1 {2**53 + 1}\r\n", [[2**53 + 1]]),
        ("coordinate pattern symmetric", "2 2 2\n2 1\n2 2\n", [[0.0, 1], [1, 1]]),
        ("Coordinate Integer Skew-Symmetric", "2 2 1\n1 2 5\n", [[0, 5], [-5, 0]]),
        ("coordinate complex hermitian", "2 2 2\n1 1 7 0\n2 1 1 2\n", [[7, 1 - 2j], [1 + 2j, 0]]),
        ("array real symmetric", "3 3\n1\n2\n3\n4\n5\n6\n", [[1.0, 2, 3], [2, 4, 5], [3, 5, 6]]),
        ("array real skew-symmetric", "3 3\n1\n2\n3\n", [[0.0, -1, -2], [1, 0, -3], [2, 3, 0]]),
        ("array complex symmetric", "2 2\n1 0\n0 2\n3 0\n", [[1, 2j], [2j, 3]]),
    ],
)
def test_matrix_market(jmctl, kind, body, expected):
    np.testing.assert_array_equal(read(jmctl, market(kind, body)), np.array(expected), strict=True)


def test_sparse_entries_reach_any_layout(jmctl):
    body = "100 100 3\n100 100 3\n1 1 1\n97 41 2\n"
    y = read(jmctl, market("coordinate real general", body), "--layout", "x=ab", "--type", "x=f32")
    assert (y[0, 0], y[96, 40], y[99, 99], y.sum()) == (1, 2, 3, 6)


def test_names_in_messages_are_escaped(jmctl):
    name, shown = "é\x1b[2J\n\u202e", r"é\x1b[2J\x0a\xe2\x80\xae"
    (jmctl.folder / name).write_text("a\n1\n")
    done = jmctl.submit("apply", "y = x", f"x={name}", "-o", f"y={name}.npy")
    assert f"note: x={shown}: " in done.stderr and f"saved as {shown}.npy" in done.stdout
    for arguments in [f"z={name}/z"], [name], [f"z={name}"], ["-o", f"d={name}/d"], ["-o", f"z={name}"]:
        errors = jmctl.refusal("gemm", *arguments, a=MATRIX, b=MATRIX.T)
        assert shown in errors.splitlines()[-1] and "\x1b" not in errors


def test_complex_values_are_not_loaded_as_real(offline):
    errors = offline.refusal("apply", "y = x", "--type", "x=f32", x=MATRIX * 1j)
    assert "x=x.npy: its values are complex, and f32 would lose" in errors


@pytest.mark.parametrize("name, delimiter", [("y.txt", " "), ("y.CSV", ","), ("y.tsv", "\t")])
def test_text_output_is_exact(jmctl, name, delimiter):
    x = MATRIX / 7 * (1 - 2j)
    jmctl.submit("apply", "y = x", "-o", f"y={name}", x=x)
    np.testing.assert_array_equal(np.loadtxt(jmctl.folder / name, complex, delimiter=delimiter), x)


def test_output_follows_a_link_and_keeps_the_mode(jmctl):
    target = jmctl.folder / "target.npy"
    target.touch(0o600)
    os.symlink("target.npy", jmctl.folder / "result.npy")
    jmctl.apply("y = x", x=MATRIX)
    assert target.read_bytes() == npy(MATRIX) and stat.S_IMODE(target.stat().st_mode) == 0o600


def test_output_follows_dangling_links(jmctl):
    (jmctl.folder / "runs").mkdir()
    os.symlink("runs/latest", jmctl.folder / "result.npy")
    os.symlink("7.npy", jmctl.folder / "runs/latest")
    assert "saves both" in jmctl.refusal(
        "apply", "p = x; q = x", "-o", "p=result.npy", "-o", "q=runs/7.npy", x=MATRIX
    )
    jmctl.apply("y = x", x=MATRIX)
    assert (jmctl.folder / "runs/7.npy").read_bytes() == npy(MATRIX)
    assert (jmctl.folder / "result.npy").is_symlink() and (jmctl.folder / "runs/latest").is_symlink()
    os.symlink("absent/y.npy", jmctl.folder / "lost.npy")
    assert "No such file" in jmctl.refusal("apply", "y = x", "-o", "y=lost.npy", x=MATRIX)


def test_standard_output_is_written_where_it_stands(jmctl):
    arguments = ["submit", "apply", "y = x", *jmctl.bind(x=MATRIX), "-o", "y=/dev/stdout"]
    (jmctl.folder / "stream").write_bytes(b"precious")
    with open(jmctl.folder / "stream", "ab") as stream:
        jmctl(*arguments, stdout=stream)
    assert (jmctl.folder / "stream").read_bytes() == b"precious" + npy(MATRIX)
    assert "both go to standard output" in jmctl(*arguments, "--json", status=2).stderr


def test_outputs_are_written_all_or_none(jmctl):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    (jmctl.folder / "p.npy").write_text("precious")
    x = np.full((300, 300), 1e-100 / 3)
    arguments = ["submit", "apply", "p = x; q = x", *jmctl.bind(x=x), "-o", "p=p.npy", "-o", "q=q.txt"]
    assert "q=q.txt: File too large" in jmctl(*arguments, status=1, preexec_fn=limit_file_size).stderr
    assert jmctl.files() == ["p.npy", "x.npy"] and (jmctl.folder / "p.npy").read_text() == "precious"
    jmctl(*arguments)
    assert jmctl.files() == ["p.npy", "q.txt", "x.npy"] and (jmctl.folder / "p.npy").read_bytes() == npy(x)


def test_a_failed_move_undoes_the_earlier_ones(jmctl):
    """jmctl waits on the pipe after writing the other files; meanwhile a folder takes the last one's name."""
    (jmctl.folder / "p.npy").write_text("precious")
    os.mkfifo(jmctl.folder / "s")
    outputs = [f"--output={name}" for name in ("p=p.npy", "q=q.npy", "r=r.npy", "s=s")]
    x = jmctl.bind(x=np.zeros(1 << 18))
    with jmctl.start("submit", "apply", "p = x; q = x; r = x; s = x", *x, *outputs) as process:
        with open(jmctl.folder / "s", "rb") as pipe:
            (jmctl.folder / "r.npy").mkdir()
            pipe.read()
        assert "r=r.npy: Is a directory" in process.communicate()[1]
    assert process.returncode == 1
    assert (
        jmctl.files() == ["p.npy", "r.npy", "s", "x.npy"]
        and (jmctl.folder / "p.npy").read_text() == "precious"
    )
