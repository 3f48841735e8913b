"""Narrow random networks in place of the hub's VGG16 and ResNet-18."""

import contextlib

import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import save_file

from rrpn_jax.evaluation import backbones, perceptual

VGG_WIDTHS = (4, 5, 6, 7, 8)
RESNET_WIDTHS = (4, 5, 6, 7)


def generate_kernel(rng, width, input_width, size):
    deviation = np.sqrt(2 / (input_width * size**2))
    return rng.normal(0, deviation, (width, input_width, size, size))


def generate_vgg_tensors(rng):
    tensors, index, input_width = {}, 0, 3
    for width, depth in zip(VGG_WIDTHS, (2, 2, 3, 3, 3), strict=True):
        for _ in range(depth):
            tensors[f"features.{index}.weight"] = generate_kernel(rng, width, input_width, 3)
            tensors[f"features.{index}.bias"] = rng.uniform(0, 0.2, width)
            index, input_width = index + 2, width
        index += 1
    return tensors


def generate_resnet_tensors(rng):
    layers, input_width = [("conv1", "bn1", RESNET_WIDTHS[0], 3, 7)], RESNET_WIDTHS[0]
    for stage, width in enumerate(RESNET_WIDTHS, 1):
        for block in (f"layer{stage}.0", f"layer{stage}.1"):
            layers.append((f"{block}.conv1", f"{block}.bn1", width, input_width, 3))
            layers.append((f"{block}.conv2", f"{block}.bn2", width, width, 3))
            if width != input_width:
                shortcut = f"{block}.downsample"
                layers.append((f"{shortcut}.0", f"{shortcut}.1", width, input_width, 1))
            input_width = width
    tensors = {}
    for layer, norm, width, *shape in layers:
        tensors[f"{layer}.weight"] = generate_kernel(rng, width, *shape)
        for name, low in {"weight": 0.5, "bias": 0, "running_mean": -1, "running_var": 0.5}.items():
            tensors[f"{norm}.{name}"] = rng.uniform(low, low + 1, width)
    return tensors


@contextlib.contextmanager
def mock_backbones(directory):
    """Writes `lpips`, `resnet` and `linear` files, yields their paths, and mocks the hub."""
    rng = np.random.default_rng(0)
    contents = {
        "lpips": generate_vgg_tensors(rng),
        "resnet": generate_resnet_tensors(rng),
        "linear": {f"lin{index}": rng.random(width) for index, width in enumerate(VGG_WIDTHS)},
    }
    paths = {name: directory / f"{name}.safetensors" for name in contents}
    for name, tensors in contents.items():
        save_file({key: np.float32(array) for key, array in tensors.items()}, paths[name])
    hub = {"timm/vgg16.tv_in1k": paths["lpips"], "timm/resnet18.a1_in1k": paths["resnet"]}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(huggingface_hub, "hf_hub_download", lambda repository, _: hub[repository])
        patch.setattr(backbones, "VGG_WIDTHS", VGG_WIDTHS)
        patch.setattr(backbones, "RESNET_WIDTHS", RESNET_WIDTHS)
        patch.setattr(perceptual, "_LINEAR_WEIGHTS_PATH", paths["linear"])
        perceptual.load_perceptual_metric.cache_clear()
        try:
            yield paths
        finally:
            perceptual.load_perceptual_metric.cache_clear()
