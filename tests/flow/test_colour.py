import numpy as np

from rrpn_jax.flow.colour import colourise_flow


def test_the_wheel_has_middleburys_colours():
    flow = np.array([[[2, 0], [0, 2], [-2, 0], [0, -2], [1, 0], [0, 0], [np.nan, 0]]])
    expected = [
        [255, 0, 0], [255, 229, 0], [0, 209, 255], [88, 0, 255],
        [255, 127, 127], [255, 255, 255], [0, 0, 0],
    ]  # fmt: skip
    np.testing.assert_allclose(colourise_flow(flow)[0].astype(int), expected, atol=1)
