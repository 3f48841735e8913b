import dataclasses

import jax
import numpy as np
import pytest

import rrpn_jax
from rrpn_jax.model.storage import programs

BLEND, ONES = rrpn_jax.load("blend"), np.ones(3, np.float32)


@pytest.fixture
def traces():
    return []


@pytest.fixture
def restart(monkeypatch, tmp_path, traces):
    """Gives a kept function that remembers nothing but what is on disk."""
    monkeypatch.setenv("RRPN_CACHE", str(tmp_path / "cache"))

    def scale(model, values, by):
        traces.append(by)
        return values * by

    return lambda: programs.DiskCachedJit(scale)


def test_a_later_process_reuses_the_program_for_the_same_job_only(restart, traces, monkeypatch):
    for _ in range(2):
        np.testing.assert_array_equal(restart()(BLEND, ONES, by=2), 2 * ONES)
    assert traces == [2]
    np.testing.assert_array_equal(restart()(BLEND, ONES, by=3), 3 * ONES)
    restart()(BLEND, ONES[:2], by=3)
    for options in ("", ":warps=2"):
        restart()(rrpn_jax.load(f"horn_schunck{options}"), ONES, by=3)
    with jax.default_matmul_precision("bfloat16"):
        restart()(BLEND, ONES, by=3)
    monkeypatch.setattr(programs, "_SOURCE", "edited")
    restart()(BLEND, ONES, by=3)
    assert len(traces) == 7


def test_another_modules_level_is_never_stored(restart, tmp_path):
    class Foreign(type(BLEND.level)):
        pass

    restart()(dataclasses.replace(BLEND, level=Foreign()), ONES, by=2)
    assert not (tmp_path / "cache").exists()


def test_a_damaged_or_unwritable_cache_only_costs_time(restart, tmp_path, monkeypatch):
    restart()(BLEND, ONES, by=2)
    [path] = (tmp_path / "cache").iterdir()
    path.write_bytes(path.read_bytes()[:100])
    np.testing.assert_array_equal(restart()(BLEND, ONES, by=2), 2 * ONES)
    monkeypatch.setenv("RRPN_CACHE", str(path / "under a file"))
    np.testing.assert_array_equal(restart()(BLEND, ONES, by=2), 2 * ONES)


def test_a_modified_or_misnamed_entry_is_recompiled(restart, traces, tmp_path):
    restart()(BLEND, ONES, by=2)
    [path] = (tmp_path / "cache").iterdir()
    intact = path.read_bytes()
    # Pickle ignores trailing bytes, so only the checksum can reject this entry.
    path.write_bytes(intact + b"x")
    restart()(BLEND, ONES, by=2)
    restart()(BLEND, ONES, by=3)
    [other_path] = set((tmp_path / "cache").iterdir()) - {path}
    other_path.write_bytes(intact)
    np.testing.assert_array_equal(restart()(BLEND, ONES, by=3), 3 * ONES)
    assert traces == [2, 2, 3, 3]


def test_the_cache_is_bounded(restart, tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "MAX_PROGRAMS", 2)
    for by in range(4):
        restart()(BLEND, ONES, by=by)
    assert len([*(tmp_path / "cache").iterdir()]) == 2


def test_works_under_transformations(restart):
    gradient = jax.grad(lambda values: restart()(BLEND, values, by=2).sum())(ONES)
    np.testing.assert_array_equal(gradient, 2 * ONES)
