import itertools
import os
import pickle
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
from scipy import signal, special

from rrpn_jax import InputError
from rrpn_jax.model import pretrained
from rrpn_jax.model.storage.torch_files import read_tensors
from tests.media import texture

pytestmark = pytest.mark.usefixtures("quick_compilation")

FRAMES = np.float32(texture(9, 12)[None] / 255)
STAGES = {"vgg19": (2, 2, 4, 4, 4), "vgg16": (2, 2, 3, 3, 3), "hed": (2, 2, 3, 3, 3)}
WIDTHS = (64, 128, 256, 512, 512)
HED_NAMES = ("One", "Two", "Thr", "Fou", "Fiv")


def published_shapes(network):
    """The convolutions of torchvision's VGGs and of pytorch-hed's network-bsds500."""
    shapes, inputs, index = {}, 3, 0
    for stage, (count, width) in enumerate(zip(STAGES[network], WIDTHS, strict=True)):
        for layer in range(count):
            hed_name = f"moduleVgg{HED_NAMES[stage]}.{2 * layer + (stage > 0)}"
            shapes[hed_name if network == "hed" else f"features.{index}"] = (width, inputs, 3, 3)
            inputs, index = width, index + 2
        index += 1
        if network == "hed":
            shapes[f"moduleScore{HED_NAMES[stage]}"] = (1, width, 1, 1)
    return shapes


def random_tensors(network):
    rng, tensors = np.random.default_rng(0), {}
    for name, shape in published_shapes(network).items():
        tensors[f"{name}.weight"] = 0.02 * rng.standard_normal(shape, np.float32)
        tensors[f"{name}.bias"] = 0.1 * rng.standard_normal(shape[0], np.float32)
    return tensors


def expected_maps(network, convolve):
    if network != "hed":
        normalised = (FRAMES[0] - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        return np.maximum(convolve(normalised, "features.0"), 0)
    features = 255 * FRAMES[0, ..., ::-1] - [104.00698793, 116.66876762, 122.67891434]
    for name in ("moduleVggOne.0", "moduleVggOne.2"):
        features = np.maximum(convolve(features, name), 0)
    return special.expit(convolve(features, "moduleScoreOne"))


def our_maps(network, path):
    variables = {"pretrained": pretrained.load("context", network, str(path))}
    return pretrained.FirstLayers(network, "float32").apply(variables, FRAMES)[0]


@pytest.mark.parametrize("network", STAGES)
def test_agrees_with_scipy(network, tmp_path):
    tensors = random_tensors(network)
    safetensors.numpy.save_file(tensors, tmp_path / "a.safetensors")

    def convolve(image, name):
        margin = tensors[f"{name}.weight"].shape[-1] // 2
        padded = np.pad(image, ((margin, margin), (margin, margin), (0, 0)))
        kernels = tensors[f"{name}.weight"].transpose(0, 2, 3, 1)
        planes = [signal.correlate(padded, kernel, "valid") for kernel in kernels]
        return np.concatenate(planes, axis=-1) + tensors[f"{name}.bias"]

    expected = expected_maps(network, convolve)
    assert expected.std() > 0.01
    np.testing.assert_allclose(our_maps(network, tmp_path / "a.safetensors"), expected, atol=1e-4)
    for other in STAGES.keys() - {network}:
        with pytest.raises(InputError, match=f"not the weights of {other}"):
            our_maps(other, tmp_path / "a.safetensors")


@pytest.mark.parametrize(("network", "zipped"), list(itertools.product(STAGES, (False, True))))
def test_agrees_with_torch_on_files_that_torch_wrote(network, zipped, tmp_path):
    torch = pytest.importorskip("torch")
    tensors = {name: torch.from_numpy(array) for name, array in random_tensors(network).items()}
    torch.save(tensors, tmp_path / "a.pth", _use_new_zipfile_serialization=zipped)

    def convolve(image, name):
        image = torch.from_numpy(np.float32(image)).permute(2, 0, 1)
        layer = tensors[f"{name}.weight"], tensors[f"{name}.bias"]
        return torch.nn.functional.conv2d(image, *layer, padding="same").permute(1, 2, 0).numpy()

    expected = expected_maps(network, convolve)
    np.testing.assert_allclose(our_maps(network, tmp_path / "a.pth"), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["zipped.pth", "legacy.pth"])
def test_reads_views_from_both_of_torchs_formats(name, tmp_path):
    """Each file is `torch.save` of an OrderedDict with `whole` and `view`, as built here."""
    whole, path = np.arange(24.0).reshape(2, 3, 4), Path(__file__).with_name(name)
    tensors = read_tensors(path, ["whole", "view"], "the sample")
    np.testing.assert_array_equal(tensors["whole"], whole)
    np.testing.assert_array_equal(tensors["view"], whole[1].T[1:])
    (tmp_path / name).write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="not a readable file"):
        read_tensors(tmp_path / name, ["whole"], "the sample")


def test_a_file_that_would_run_code_is_refused(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    (tmp_path / "a.pth").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(InputError, match="not plain data"):
        pretrained.load("edges", "hed", str(tmp_path / "a.pth"))
    assert not (tmp_path / "sprung").exists()


def test_a_failed_download_stops_training_and_names_the_choices(refused, monkeypatch, tmp_path):
    def offline(*arguments):
        raise huggingface_hub.errors.LocalEntryNotFoundError("no network")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    refused(
        "--config.pretrained.context=FILE, or choose --config.model.context=vgg16",
        "train", "--config=paper_small", "--config.model.context=vgg19",
        "--config.model.refinement=whole", "--workdir", tmp_path,

    )  # fmt: skip
