"""The fixed feature maps that refinement sees: VGG's first layer, and HED's or plain edges."""

from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rrpn_jax.errors import InputError
from rrpn_jax.model.level import Frames
from rrpn_jax.model.storage.torch_files import read_tensors
from rrpn_jax.ops.convolve import convolve
from rrpn_jax.ops.resample import shift_image

CONTEXTS = ("vgg19", "vgg16")
EDGES = ("hed", "gradient")


class Network(NamedTuple):
    """A published file on the Hugging Face hub, and the (size, inputs, outputs) of layers in it."""

    repository: str
    file: str
    layers: dict[str, tuple[int, int, int]]
    # A layer that tells the file from another network's that begins alike.
    signature: str


NETWORKS = {
    "vgg19": Network(
        "timm/vgg19.tv_in1k", "model.safetensors", {"features.0": (3, 3, 64)}, "features.34"
    ),
    "vgg16": Network(
        "timm/vgg16.tv_in1k", "model.safetensors", {"features.0": (3, 3, 64)}, "features.26"
    ),
    "hed": Network(
        "lllyasviel/ControlNet",
        "annotator/ckpts/network-bsds500.pth",
        {"moduleVggOne.0": (3, 3, 64), "moduleVggOne.2": (3, 64, 64), "moduleScoreOne": (1, 64, 1)},
        "moduleScoreFiv",
    ),
}
_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)
_CAFFE_MEAN_BGR = np.array([104.00699, 116.66877, 122.67891], np.float32)


class FirstLayers(nn.Module):
    """VGG's first layer after its ReLU, or HED's first side output after its sigmoid."""

    network: str
    dtype: str

    @nn.compact
    def __call__(self, frames: Frames) -> Float[Array, "n h w c"]:
        if self.network == "hed":
            features = 255 * frames[..., ::-1] - _CAFFE_MEAN_BGR
        else:
            features = (frames - _IMAGENET_MEAN) / _IMAGENET_DEVIATION
        for number, (size, *channels) in enumerate(NETWORKS[self.network].layers.values()):
            kernel, bias = (
                self.variable("pretrained", f"{name}_{number}", jnp.zeros, shape).value
                for name, shape in (("kernel", (size, size, *channels)), ("bias", channels[1:]))
            )
            features, kernel = features.astype(self.dtype), kernel.astype(self.dtype)
            features = convolve(features, kernel, 1, 1, size // 2) + bias
            features = (nn.sigmoid if size == 1 else nn.relu)(features)
        return features.astype(self.dtype)


def gradient_edges(frames: Frames) -> Float[Array, "n h w 1"]:
    """The length of the brightness's slope, brought into [0, 1) like an edge's probability."""
    brightness = frames.mean(axis=-1, keepdims=True)
    right, left, below, above = shift_image(brightness, ((1, 0), (-1, 0), (0, 1), (0, -1)))
    return jnp.tanh(4 * jnp.sqrt((right - left) ** 2 + (below - above) ** 2 + 1e-8))


def load(part: str, name: str, file: str) -> dict[str, Any]:
    """The variables of `FirstLayers(name)`, from `file` or, if that is empty, from the hub."""
    network = NETWORKS[name]
    path = Path(file) if file else _download(part, name)
    expected = [f"{layer}.{kind}" for layer in network.layers for kind in ("weight", "bias")]
    tensors = read_tensors(path, [*expected, f"{network.signature}.bias"], name)
    variables: dict[str, Any] = {}
    for number, (layer, (size, inputs, outputs)) in enumerate(network.layers.items()):
        weight, bias = tensors[f"{layer}.weight"], tensors[f"{layer}.bias"]
        if (weight.shape, bias.shape) != ((outputs, inputs, size, size), (outputs,)):
            raise InputError(f"{path}: {layer} does not have the shape that it has in {name}")
        variables |= {f"kernel_{number}": weight.transpose(2, 3, 1, 0), f"bias_{number}": bias}
    return variables


def _download(part: str, name: str) -> Path:
    import huggingface_hub

    network = NETWORKS[name]
    try:
        return Path(huggingface_hub.hf_hub_download(network.repository, network.file))
    except OSError as error:
        other = next(n for n in (CONTEXTS if part == "context" else EDGES) if n != name)
        raise InputError(
            f"{name} cannot be downloaded from {network.repository} ({type(error).__name__}); "
            f"pass --config.pretrained.{part}=FILE, or choose --config.model.{part}={other}"
        ) from error
