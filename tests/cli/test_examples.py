"""The examples that reduce give the answers that their data was made to have."""

import subprocess


def run_example(jmctl, build, name):
    done = subprocess.run(
        [build / "examples" / name], env=jmctl.env, capture_output=True, text=True, check=True
    )
    return done.stdout.splitlines()


def test_kmeans_finds_the_clusters(jmctl, build):
    *rounds, sizes = run_example(jmctl, build, "kmeans")
    assert sizes == "sizes:" + 8 * " 500"
    assert 2 <= len(rounds) < 10
    assert abs(float(rounds[-1].split()[-1]) - 0.5) < 0.01


def test_every_process_finds_its_entries(jmctl, build):
    assert sorted(run_example(jmctl, build, "search")) == [f"process {i} found 25 of 25" for i in range(4)]
