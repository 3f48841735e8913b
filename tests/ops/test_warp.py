import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

from rrpn_jax import warp

SHAPES = [(2, 9, 13, 3), (1, 1, 7, 2), (1, 6, 1, 1), (1, 1, 1, 4), (1, 8, 8, 33)]
HAS_TRITON = jax.__version_info__ < (0, 12)
pytestmark = pytest.mark.usefixtures("quick_compilation")


def scipy_warp(image, flow):
    rows, columns = np.mgrid[: image.shape[1], : image.shape[2]]
    result = np.empty(image.shape)
    for n, c in np.ndindex(len(image), image.shape[-1]):
        points = [rows + flow[n, ..., 1], columns + flow[n, ..., 0]]
        plane = image[n, ..., c].astype(np.float64)
        result[n, ..., c] = ndimage.map_coordinates(plane, points, order=1, mode="nearest")
    return result


def random_case(shape, reach):
    """An image, a flow and a cotangent. The flow avoids whole pixels, where the slope jumps."""
    rng = np.random.default_rng([*shape, reach])
    flow_shape = (*shape[:3], 2)
    flow = rng.integers(-reach, reach, flow_shape) + rng.uniform(0.1, 0.9, flow_shape)
    return [array.astype(np.float32) for array in (rng.random(shape), flow, rng.normal(size=shape))]


@functools.partial(jax.jit, static_argnums=0)
def differentiated(implementation, image, flow, cotangent):
    value, pull_back = jax.vjp(functools.partial(warp, implementation=implementation), image, flow)
    return value, *pull_back(cotangent)


@pytest.fixture(params=["xla", "interpret", "triton"])
def value_and_gradients(request):
    if request.param == "triton" and not (HAS_TRITON and jax.default_backend() == "gpu"):
        pytest.skip("needs a GPU and JAX before 0.12")
    return functools.partial(differentiated, request.param)


@pytest.mark.parametrize("reach", [1, 5, 1000])
@pytest.mark.parametrize("shape", SHAPES)
def test_agrees_with_scipy_and_its_finite_differences(value_and_gradients, shape, reach):
    image, flow, cotangent = random_case(shape, reach)
    with jax.numpy_dtype_promotion("strict"):
        value, image_gradient, flow_gradient = value_and_gradients(image, flow, cotangent)
    np.testing.assert_allclose(value, scipy_warp(image, flow), atol=1e-5)
    for axis, step in enumerate(0.01 * np.eye(2)):
        change = scipy_warp(image, flow + step) - scipy_warp(image, flow - step)
        expected = (change * cotangent).sum(-1) / 0.02
        np.testing.assert_allclose(flow_gradient[..., axis], expected, atol=1e-4)
    for pixel in np.ndindex(shape[1:3]):
        impulse = np.zeros(shape)
        impulse[:, *pixel] = 1
        expected = (scipy_warp(impulse, flow) * cotangent).sum((1, 2))
        np.testing.assert_allclose(image_gradient[:, *pixel], expected, atol=1e-4)


@pytest.mark.parametrize("reach", [1, 5, 1000])
def test_agrees_with_grid_sample(value_and_gradients, reach):
    torch = pytest.importorskip("torch")
    case = random_case(SHAPES[0], reach)
    image, flow, cotangent = (torch.tensor(array).double().requires_grad_() for array in case)
    pixels = torch.stack(torch.meshgrid(torch.arange(13), torch.arange(9), indexing="xy"), -1)
    grid = 2 * (pixels + flow) / torch.tensor([12, 8]) - 1
    value = torch.nn.functional.grid_sample(
        image.permute(0, 3, 1, 2), grid, padding_mode="border", align_corners=True
    ).permute(0, 2, 3, 1)
    expected = value, *torch.autograd.grad(value, (image, flow), cotangent)
    for ours, theirs in zip(value_and_gradients(*case), expected, strict=True):
        np.testing.assert_allclose(ours, theirs.detach().numpy(), atol=1e-4)


def test_bfloat16_keeps_float32_coordinates(value_and_gradients):
    image, flow, cotangent = random_case((1, 3, 2000, 2), 5)
    image, cotangent = image.astype(jnp.bfloat16), cotangent.astype(jnp.bfloat16)
    results = value_and_gradients(image, flow, cotangent)
    exact = value_and_gradients(image.astype(np.float32), flow, cotangent.astype(np.float32))
    assert [result.dtype for result in results] == [jnp.bfloat16, jnp.bfloat16, jnp.float32]
    for result, expected in zip(results, exact, strict=True):
        np.testing.assert_allclose(result.astype(np.float32), expected, rtol=2**-8, atol=1e-5)


def test_zero_flow_is_exactly_the_identity():
    image, flow, _ = random_case(SHAPES[0], 1)
    np.testing.assert_array_equal(warp(image, 0 * flow), image)


def test_infinite_flow_reads_the_border_and_nan_stays_in_its_pixel(value_and_gradients):
    image, flow, cotangent = random_case(SHAPES[0], 1)
    flow[0, 2, 2], flow[0, 3, 3], flow[0, 4, 4] = (np.inf, -np.inf), (-3e38, 3e38), np.nan
    value, image_gradient, flow_gradient = map(
        np.array, value_and_gradients(image, flow, cotangent)
    )
    np.testing.assert_array_equal(value[0, 2, 2], image[0, 0, -1])
    np.testing.assert_array_equal(value[0, 3, 3], image[0, -1, 0])
    assert np.argwhere(np.isnan(value).any(-1)).tolist() == [[0, 4, 4]]
    assert np.isfinite(flow_gradient).all()
    assert np.isfinite(image_gradient[1]).all()


def test_works_under_vmap_and_pmap(value_and_gradients):
    case = random_case(SHAPES[0], 5)
    for transform in (jax.vmap, jax.pmap):
        results = transform(value_and_gradients)(*(array[None] for array in case))
        for result, expected in zip(results, value_and_gradients(*case), strict=True):
            np.testing.assert_allclose(result[0], expected, atol=1e-5)


@pytest.mark.skipif(len(jax.devices()) < 2, reason="needs two devices")
def test_a_sharded_batch_needs_no_communication():
    mesh = jax.sharding.Mesh(jax.devices()[:2], "batch")
    case = random_case(SHAPES[0], 5)
    sharded = jax.device_put(case, jax.NamedSharding(mesh, jax.P("batch")))
    program = differentiated.lower("xla", *sharded).compile()
    assert "all-gather" not in program.as_text()
    for result, expected in zip(program(*sharded), differentiated("xla", *case), strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-5)


def test_refuses_a_wrong_shape_or_type():
    image, flow, _ = random_case(SHAPES[0], 1)
    with pytest.raises(ValueError, match="N, H, W, 2"):
        warp(image, flow[:, 1:])
    with pytest.raises(TypeError, match="floating"):
        warp(image.astype(np.uint8), flow)
    with pytest.raises(ValueError, match="must be one of"):
        warp(image, flow, implementation="cuda")


@pytest.mark.parametrize("channels", [1, 3, 64])
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_the_kernel_lowers_to_triton_or_says_that_it_cannot(channels, dtype):
    image, flow, _ = random_case((2, 40, 50, channels), 1)
    inputs = "triton", image.astype(dtype), flow, image.astype(dtype)
    if not HAS_TRITON:
        with pytest.raises(ValueError, match="has no Triton back end"):
            differentiated(*inputs)
        return
    text = differentiated.trace(*inputs).lower(lowering_platforms=("cuda",)).as_text()
    assert text.count("custom_call @__gpu$xla.gpu.triton") == 2


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_lowers_for_accelerators_with_both_gradients(platform):
    gradient = jax.jit(jax.grad(lambda *inputs: (warp(*inputs) ** 2).sum(), (0, 1)))
    traced = gradient.trace(np.zeros((2, 8, 8, 3), np.float32), np.zeros((2, 8, 8, 2), np.float32))
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert "stablehlo.scatter" in text
    assert "stablehlo.while" not in text
