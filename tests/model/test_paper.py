import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

import rrpn_jax
from rrpn_jax import InputError, Interpolator
from rrpn_jax.evaluation.metrics import score_frame
from rrpn_jax.model.bisection import create_frame_sampler
from rrpn_jax.model.level import LevelIndex, compute_occlusion_mask
from rrpn_jax.model.paper import PaperLevel, trained_role
from rrpn_jax.model.pyramid import run_pyramid
from rrpn_jax.model.registry import build_level
from rrpn_jax.model.storage.weights import save_weights
from rrpn_jax.training.config import load_config
from rrpn_jax.training.dry_run import count_values
from tests.media import pan, read_frames, write_clip
from tests.tiny import PAPER_FIELDS, random_variables, shapes_of

pytestmark = pytest.mark.usefixtures("quick_compilation")

TINY = PaperLevel(**PAPER_FIELDS, trained_levels=2, refinement="none")
FIRST, LAST = (np.float32(image[None] / 255) for image in pan(2, (33, 40)))


@pytest.fixture(scope="module")
def model():
    variables = random_variables(TINY)
    return Interpolator(TINY, variables.pop("params"), variables)


def test_the_preset_has_the_papers_size_and_layers():
    params = shapes_of(build_level(load_config("paper").model.to_dict()))["params"]
    millions = [count_values(part) / 1e6 for part in (params["layers_0"], params)]
    assert np.round(millions, 2).tolist() == [4.95, 6.30]
    sizes = {
        path[0]: array.shape[0]
        for path, array in flatten_dict(params["layers_0"]).items()
        if path[-1] == "kernel"
    }
    assert {name for name, size in sizes.items() if size != 3} == {"down_0", "encode_0"}
    assert sizes["down_0"] == sizes["encode_0"] == 7
    assert len(params["layers_0"]["extractor"]) == 3


@pytest.mark.parametrize(
    ("variant", "inputs"),
    [
        ("basic", set()),
        ("edge", {"edges"}),
        ("context", {"context"}),
        ("whole", {"context", "edges"}),
    ],
)
def test_each_variant_of_table_2_sees_its_own_maps(variant, inputs):
    variables = shapes_of(TINY.clone(refinement=variant, edges="hed", trained_levels=1))
    stems = {name.split("_")[1] for name in variables["params"]["refiner"] if "stem_" in name}
    assert stems == set(variables.get("pretrained", {}).get("refiner", {})) == inputs


def test_the_unshared_pyramid_has_a_layer_for_each_level():
    shared, unshared = (shapes_of(TINY.clone(shared=shared)) for shared in (True, False))
    assert count_values(unshared["params"]) == 2 * count_values(shared["params"])
    assert count_values(unshared["batch_stats"]) == count_values(shared["batch_stats"])


@pytest.mark.parametrize(
    ("levels", "trained", "roles"),
    [(3, 3, [0, 1, 2]), (1, 3, [2]), (2, 3, [1, 2]), (5, 3, [0, 1, 1, 1, 2]), (3, 1, [0, 0, 0])],
)
def test_roles_from_the_coarsest_level_to_the_finest(levels, trained, roles):
    assert [trained_role(LevelIndex(k, levels), trained) for k in reversed(range(levels))] == roles


def test_a_deeper_pyramid_takes_the_statistics_of_the_matching_trained_level(model):
    def flows(spoilt):
        buffers = jax.tree.map_with_path(
            lambda path, array: array + 0.5 * (path[-2].key == spoilt), model.buffers
        )
        result = Interpolator(TINY, model.params, buffers).apply(model.params, FIRST, LAST, 0.5, 3)
        return [np.asarray(level.flow_to_last) for level in result.levels]

    def changed(spoilt):
        return [np.any(a != b) for a, b in zip(flows(spoilt), flows(None), strict=True)]

    assert changed("role_0") == [True, True, True]
    assert changed("role_1") == [False, True, True]


def test_running_statistics_that_match_the_batch_give_the_training_result(model):
    variables = model.variables
    for _ in range(300):
        trained, statistics = run_pyramid(TINY, variables, FIRST, LAST, 0.5, 2, training=True)
        variables = variables | statistics
    tested, unchanged = run_pyramid(TINY, variables, FIRST, LAST, 0.5, 2)
    assert not unchanged
    assert np.abs(trained.levels[-1].flow_to_last).max() > 0.1
    np.testing.assert_allclose(tested.levels[-1][0], trained.levels[-1][0], atol=5e-3)


def test_the_mask_stays_a_share_whatever_the_residuals():
    state = TINY.initial_state(FIRST[:, :1, :3])
    mask = compute_occlusion_mask(
        state._replace(mask_logit=np.float32([-1e9, 0, 1e9])), np.float32(0.5)
    )
    np.testing.assert_allclose(mask, [0, 0.5, 1], atol=1e-6)


def test_default_depths_are_the_papers():
    sizes = [(240, 320), (480, 640), (720, 1280), (1920, 1080), (2160, 3840)]
    assert [TINY.default_levels(size) for size in sizes] == [1, 2, 3, 4, 5]


def test_halving_makes_each_frame_once_and_at_its_own_time():
    calls = []
    frame_at = create_frame_sampler(TINY, lambda a, b, t: calls.append(a) or (a + b) / 2, 0.0, 1.0)
    times = [k / 64 for k in range(65)]
    assert [frame_at(t) for t in times] == times
    assert len(calls) == 63
    assert frame_at(0.375) == 0.375


def test_other_times_are_halved_or_refused(model):
    middle = model.interpolate(FIRST, LAST)
    np.testing.assert_array_equal(
        model.interpolate(FIRST, LAST, 0.75), model.interpolate(middle, LAST)
    )
    with pytest.raises(InputError, match=r"cannot reach t = 0\.3"):
        model.interpolate(FIRST, LAST, 0.3)
    with pytest.raises(InputError, match="only t"):
        model.apply(model.params, FIRST, LAST, 0.25)
    traced = jax.jit(lambda t: model.apply(model.params, FIRST, LAST, t).frame)
    assert np.isnan(traced(0.25)).all()
    assert np.isfinite(traced(0.5)).all()


def test_a_video_is_halved_or_refused(model, rrpn, refused, tmp_path):
    weights, clip = tmp_path / "a.safetensors", write_clip(tmp_path / "in.mp4", pan(3))
    save_weights(weights, TINY, model.variables)
    jax.tree.map(np.testing.assert_array_equal, rrpn_jax.load(weights), model)
    command = ["interpolate", clip, "--model", weights, "-o", tmp_path / "out.mp4"]
    refused("only t = 0.5", *command, "--factor=3")
    refused("only t = 0.5", *command, "--fps=25")
    assert rrpn(*command, "--factor=4")[0] == 0
    assert len(read_frames(tmp_path / "out.mp4")) == 12


def test_the_shipped_weights_beat_blending_on_a_pan_at_their_training_depth():
    first, middle, last = pan(3, (96, 96), speed=2)
    ours, blended = (
        score_frame(rrpn_jax.load(name).interpolate(first, last, levels=3), middle)["psnr"]
        for name in ("paper", "blend")
    )
    assert ours > blended + 10
