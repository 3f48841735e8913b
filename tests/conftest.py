import gc
import itertools
import os
import runpy
import tempfile
from pathlib import Path

import jax
import pytest

import rrpn_jax
from rrpn_jax.cli.main import main
from rrpn_jax.video.demo import DEMO_CLIP
from rrpn_jax.video.input.reader import decode_video, to_rgb
from tests.media import pan, write_clip
from tests.tiny import PLUGIN

# Disables the program cache, so tests do not write to the home directory.
os.environ["RRPN_CACHE"] = ""
jax.config.update("jax_num_cpu_devices", 2)
# Tolerances are set for float32, which accelerators otherwise round in convolutions.
jax.config.update("jax_default_matmul_precision", "highest")
runpy.run_path(str(PLUGIN))
# Tracing allocates many long-lived objects, which the collector would traverse repeatedly.
gc.set_threshold(100_000, 50, 100)


def pytest_collection_modifyitems(items):
    """Schedules the slowest files first, to balance the xdist workers."""
    longest = (
        "test_processes.py",
        "test_step.py",
        "test_scores.py",
        "test_refined.py",
        "test_interpolator.py",
        "test_paper_training.py",
        "test_loop.py",
    )
    items.sort(key=lambda item: item.path.name not in longest)


@pytest.fixture(scope="session")
def environment():
    """For `rrpn` in other processes, with a common compilation cache."""
    with tempfile.TemporaryDirectory() as cache:
        yield os.environ | {
            "PYTHONPATH": str(Path(__file__).parents[1]),
            "JAX_PLATFORMS": "cpu",
            "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
            "JAX_COMPILATION_CACHE_DIR": cache,
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }


@pytest.fixture(scope="module")
def quick_compilation():
    """For modules that spend their time compiling for tiny arrays: skips LLVM's optimiser."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    """Three different pans of 11 frames."""
    directory = tmp_path_factory.mktemp("clips")
    for speed in (1, 2, 3):
        write_clip(directory / f"{speed}.mkv", pan(11, speed=speed), codec="ffv1", pix_fmt="bgr0")
    return directory


@pytest.fixture(scope="session")
def prepared(clips, tmp_path_factory):
    """Five triplets of 32x48 pixels in each split."""
    directory = tmp_path_factory.mktemp("prepared")
    assert (
        main(["prepare", str(clips), "-o", str(directory), "--short-side=32", "--min-motion=1"])
        == 0
    )
    return directory


@pytest.fixture(scope="session")
def fast():
    return rrpn_jax.load("fast")


@pytest.fixture(scope="session")
def footage():
    """The first three frames of the demo's clip."""
    return [to_rgb(frame) for frame in itertools.islice(decode_video(DEMO_CLIP), 3)]


@pytest.fixture(scope="session")
def benchmark_data():
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the benchmark footage is absent")
    return directory


@pytest.fixture
def rrpn(capfd):
    """Runs the command line, and returns its status, standard output and standard error."""

    def run(*arguments):
        capfd.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code
        return status, *capfd.readouterr()

    return run


@pytest.fixture
def refused(rrpn, tmp_path):
    """Checks that a command fails with one line that holds `cause`, and changes no file."""

    def read_files():
        return {
            path: path.read_bytes()
            for path in tmp_path.rglob("*")
            if path.is_file() and path.name != ".lock"
        }

    def check(cause, *arguments):
        before = read_files()
        status, out, err = rrpn(*arguments)
        assert status != 0
        assert not out
        assert len(err.splitlines()) == 1, err
        assert cause in err
        assert read_files() == before

    return check
