"""The ImageNet classifiers whose features the perceptual metrics compare: VGG16 and ResNet-18."""

from pathlib import Path

import flax.linen as nn
import huggingface_hub
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rrpn_jax.errors import InputError
from rrpn_jax.model.level import Frames
from rrpn_jax.model.storage.torch_files import read_tensors
from rrpn_jax.ops.convolve import Kernel, convolve

Convolution = tuple[Kernel, Float[Array, " d"]]
# Two convolutions, then a 1x1 shortcut if the block downsamples.
ResidualBlock = list[Convolution]
# Each stage's convolutions.
Vgg = list[list[Convolution]]
# The stem, and each stage's blocks.
ResNet = tuple[Convolution, list[list[ResidualBlock]]]
# Each stage's output.
Features = list[Float[Array, "n _h _w _c"]]

VGG_REPOSITORY = "timm/vgg16.tv_in1k"
RESNET_REPOSITORY = "timm/resnet18.a1_in1k"
# Each stage's indices in torchvision's `features`.
VGG_LAYER_INDICES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))
VGG_WIDTHS = (64, 128, 256, 512, 512)
RESNET_WIDTHS = (64, 128, 256, 512)
_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)
_BATCH_NORM_TENSORS = ("weight", "bias", "running_mean", "running_var")
_BATCH_NORM_EPSILON = 1e-5


def run_vgg(stages: Vgg, frames: Frames, dtype: str = "float32") -> Features:
    """The outputs of relu1_2, relu2_2, relu3_3, relu4_3 and relu5_3."""
    activations = _standardise_frames(frames).astype(dtype)
    features: Features = []
    for stage in stages:
        if features:
            activations = _max_pool_2x2(activations)
        for convolution in stage:
            activations = nn.relu(_apply_convolution(convolution, activations))
        features.append(activations)
    return features


def run_resnet(network: ResNet, frames: Frames) -> Features:
    """The outputs of layer1 to layer4."""
    stem, stages = network
    activations = nn.relu(_apply_convolution(stem, _standardise_frames(frames), stride=2))
    activations = nn.max_pool(activations, (3, 3), (2, 2), ((1, 1), (1, 1)))
    features = []
    for stage in stages:
        for first, second, *shortcut in stage:
            residual = nn.relu(_apply_convolution(first, activations, stride=2 if shortcut else 1))
            if shortcut:
                activations = _apply_convolution(shortcut[0], activations, stride=2)
            activations = nn.relu(activations + _apply_convolution(second, residual))
        features.append(activations)
    return features


def _standardise_frames(frames: Frames) -> Frames:
    return (frames - _IMAGENET_MEAN) / _IMAGENET_DEVIATION


def _apply_convolution(convolution: Convolution, inputs: Array, stride: int = 1) -> Array:
    kernel, bias = (array.astype(inputs.dtype) for array in convolution)
    return convolve(inputs, kernel, stride, 1, len(kernel) // 2) + bias


def _max_pool_2x2(inputs: Array) -> Array:
    """On a CPU, the gradient of a reshape and a reduction is faster than `reduce_window`'s."""
    count, height, width, channels = inputs.shape
    cropped = inputs[:, : height // 2 * 2, : width // 2 * 2]
    return cropped.reshape(count, height // 2, 2, width // 2, 2, channels).max(axis=(2, 4))


def load_vgg(file: str = "") -> Vgg:
    """VGG16's convolutions, from `file` or, if that is empty, from the Hugging Face hub."""
    path = Path(file) if file else _download_weights(VGG_REPOSITORY)
    stages: Vgg = []
    input_width = 3
    for indices, width in zip(VGG_LAYER_INDICES, VGG_WIDTHS, strict=True):
        stages.append([])
        for index in indices:
            layer = f"features.{index}"
            shapes = {f"{layer}.weight": (width, input_width, 3, 3), f"{layer}.bias": (width,)}
            stages[-1].append(_to_convolution(*_read_checked_tensors(path, shapes, "vgg16")))
            input_width = width
    return stages


def load_resnet(file: str = "") -> ResNet:
    """ResNet-18 with batch norms folded into the convolutions. `file` is as in `load_vgg`."""
    path = Path(file) if file else _download_weights(RESNET_REPOSITORY)

    def read_convolution(layer: str, norm: str, width: int, inputs: int, size: int) -> Convolution:
        shapes: dict[str, tuple[int, ...]] = {f"{layer}.weight": (width, inputs, size, size)}
        shapes |= {f"{norm}.{name}": (width,) for name in _BATCH_NORM_TENSORS}
        weight, scale, bias, mean, variance = _read_checked_tensors(path, shapes, "resnet18")
        scale = scale / np.sqrt(variance + _BATCH_NORM_EPSILON)
        return _to_convolution(weight * scale[:, None, None, None], bias - mean * scale)

    def read_block(prefix: str, width: int, inputs: int) -> ResidualBlock:
        layers = [("conv1", "bn1", inputs, 3), ("conv2", "bn2", width, 3)]
        if inputs != width:
            layers.append(("downsample.0", "downsample.1", inputs, 1))
        return [
            read_convolution(f"{prefix}.{layer}", f"{prefix}.{norm}", width, *shape)
            for layer, norm, *shape in layers
        ]

    stem = read_convolution("conv1", "bn1", RESNET_WIDTHS[0], 3, 7)
    input_widths = (RESNET_WIDTHS[0], *RESNET_WIDTHS[:-1])
    return stem, [
        [read_block(f"layer{index}.0", width, inputs), read_block(f"layer{index}.1", width, width)]
        for index, (width, inputs) in enumerate(zip(RESNET_WIDTHS, input_widths, strict=True), 1)
    ]


def _to_convolution(weight: Float[np.ndarray, "d c k k"], bias: np.ndarray) -> Convolution:
    return jnp.asarray(weight.transpose(2, 3, 1, 0)), jnp.asarray(bias)


def _read_checked_tensors(
    path: Path, shapes: dict[str, tuple[int, ...]], network: str
) -> list[np.ndarray]:
    """The tensors in the order of `shapes`."""
    tensors = read_tensors(path, list(shapes), network)
    for name, expected in shapes.items():
        if (actual := tensors[name].shape) != expected:
            raise InputError(
                f"{path}: tensor {name} has shape {actual}, expected {expected} for {network}"
            )
    return [tensors[name] for name in shapes]


def _download_weights(repository: str) -> Path:
    try:
        return Path(huggingface_hub.hf_hub_download(repository, "model.safetensors"))
    except OSError as error:
        raise InputError(
            f"cannot download model.safetensors from {repository} on the Hugging Face hub "
            f"({type(error).__name__}); pass the path of a local copy"
        ) from error
