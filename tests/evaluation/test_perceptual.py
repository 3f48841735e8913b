from pathlib import Path

import huggingface_hub
import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from scipy import ndimage

from rrpn_jax.errors import InputError
from rrpn_jax.evaluation import backbones, perceptual
from rrpn_jax.evaluation.perceptual import (
    PERCEPTUAL_METRICS,
    compare_lpips_features,
    extract_lpips_features,
    load_lpips,
    load_perceptual_metric,
)
from rrpn_jax.model.storage.torch_files import read_tensors
from tests.backbones import mock_backbones

pytestmark = pytest.mark.usefixtures("quick_compilation")


@pytest.fixture
def network_paths(tmp_path):
    with mock_backbones(tmp_path) as paths:
        yield paths


def generate_frames(height=37, width=50):
    return np.random.default_rng(1).integers(0, 256, (2, height, width, 3), np.uint8)


def correlate(image, weight):
    """A CHW image and an OIHW kernel, with zero padding."""
    return np.array(
        [
            sum(
                ndimage.correlate(plane, kernel, mode="constant")
                for plane, kernel in zip(image, kernels, strict=True)
            )
            for kernels in weight
        ]
    )


def normalise_channels(features):
    return features / (np.linalg.norm(features, axis=0) + 1e-10)


def compute_oracle_vgg_features(tensors, frame):
    shift, scale = [-0.030, -0.088, -0.188], [0.458, 0.448, 0.450]
    image = ((frame / 127.5 - 1 - shift) / scale).transpose(2, 0, 1)
    for index in range(31):
        if f"features.{index}.weight" in tensors:
            image = correlate(image, tensors[f"features.{index}.weight"])
            image = np.maximum(image + tensors[f"features.{index}.bias"][:, None, None], 0)
        elif index in (4, 9, 16, 23, 30):
            yield normalise_channels(image)
            image = ndimage.maximum_filter(image, (1, 2, 2))[:, 1::2, 1::2]


def compute_oracle_resnet_features(tensors, frame):
    def apply_layer(image, layer, norm, stride=1):
        image = correlate(image, tensors[f"{layer}.weight"])[:, ::stride, ::stride].T
        image = (image - tensors[f"{norm}.running_mean"]) / np.sqrt(
            tensors[f"{norm}.running_var"] + 1e-5
        )
        return (image * tensors[f"{norm}.weight"] + tensors[f"{norm}.bias"]).T

    image = ((frame / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)
    image = apply_layer(image, "conv1", "bn1", 2).clip(0)
    image = ndimage.maximum_filter(image, (1, 3, 3), mode="constant")[:, ::2, ::2]
    for stage in range(1, 5):
        for block in (f"layer{stage}.0", f"layer{stage}.1"):
            stride = 2 if f"{block}.downsample.0.weight" in tensors else 1
            residual = apply_layer(image, f"{block}.conv1", f"{block}.bn1", stride).clip(0)
            if stride == 2:
                image = apply_layer(image, f"{block}.downsample.0", f"{block}.downsample.1", 2)
            image = (image + apply_layer(residual, f"{block}.conv2", f"{block}.bn2")).clip(0)
        yield normalise_channels(image)


def test_lpips_matches_scipy_oracle(network_paths):
    frames, tensors = generate_frames(), load_file(network_paths["lpips"])
    linear = load_file(network_paths["linear"])
    stages = zip(*(compute_oracle_vgg_features(tensors, frame) for frame in frames), strict=True)
    expected = sum(
        np.tensordot(linear[f"lin{index}"], (first - second) ** 2, 1).mean()
        for index, (first, second) in enumerate(stages)
    )
    assert expected > 0.1
    assert load_perceptual_metric("lpips")(*frames) == pytest.approx(expected, abs=1e-5)

    @jax.jit
    def compute_lpips(weights, batch):
        features = extract_lpips_features(weights, batch)
        return compare_lpips_features(weights, features, [stage[:1] for stage in features])

    assert compute_lpips(load_lpips(), frames / 255) == pytest.approx([0, expected], abs=1e-5)


def test_resnet_distance_matches_scipy_oracle(network_paths):
    frames, tensors = generate_frames(), load_file(network_paths["resnet"])
    stages = zip(*(compute_oracle_resnet_features(tensors, frame) for frame in frames), strict=True)
    expected = np.mean([((first - second) ** 2).sum(axis=0).mean() for first, second in stages])
    assert expected > 1e-3
    assert load_perceptual_metric("resnet")(*frames) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("name", PERCEPTUAL_METRICS)
def test_equal_frames_score_zero_and_metric_is_cached(name, network_paths):
    frame, _ = generate_frames()
    assert load_perceptual_metric(name)(frame, frame) == pytest.approx(0, abs=1e-12)
    assert load_perceptual_metric(name) is load_perceptual_metric(name)


@pytest.mark.parametrize(("name", "size"), [("lpips", (17, 1403)), ("resnet", (1811, 9))])
def test_tiled_distance_equals_untiled_distance(name, size, network_paths, monkeypatch):
    frames, metric = generate_frames(*size), load_perceptual_metric(name)
    tiled = metric(*frames)
    monkeypatch.setattr(perceptual, "_TILE_SIZE_IN_MARGINS", 100)
    assert tiled == pytest.approx(metric(*frames), rel=1e-6)


@pytest.mark.parametrize(("name", "receptive_radius"), [("lpips", 90), ("resnet", 217)])
@pytest.mark.parametrize("size", [16, 768, 769, 1080, 1793, 2160, 3840, 7681])
def test_tiles_are_bounded_and_partition_the_axis(name, receptive_radius, size):
    margin, pixels = perceptual._METRIC_SPECS[name].margin, range(size)
    tiles = [(pixels[tile], scored) for tile, scored in perceptual._split_axis(size, margin)]
    assert [pixel for tile, scored in tiles for pixel in tile[scored]] == list(pixels)
    [length] = {len(tile) for tile, _ in tiles}
    assert length <= 8 * margin + 32 * len(tiles)
    for tile, scored in tiles:
        assert tile.start % 32 == tile[scored].start % 32 == 0
        assert tile.start <= max(0, tile[scored].start - receptive_radius)
        assert tile.stop >= min(size, tile[scored].stop + receptive_radius)


def test_gradient_is_finite_at_zero_features(network_paths):
    weights, frames = load_lpips(), generate_frames(16, 16) / 255
    # The last stage's ReLU outputs zero everywhere.
    kernel, bias = weights.vgg[-1][-1]
    weights.vgg[-1][-1] = 0 * kernel, 0 * bias

    def compute_loss(batch):
        features = extract_lpips_features(weights, batch, "bfloat16")
        targets = [np.ones(stage.shape) for stage in features]
        return compare_lpips_features(weights, features, targets).sum(), features[-1]

    gradient, last_stage = jax.jit(jax.grad(compute_loss, has_aux=True))(frames)
    assert last_stage.dtype == np.float32
    assert not last_stage.any()
    assert np.isfinite(gradient).all()
    assert gradient.any()


def test_rejects_invalid_names_and_frames(network_paths):
    with pytest.raises(InputError, match="unknown perceptual metric 'alex', expected lpips or"):
        load_perceptual_metric("alex")
    with pytest.raises(InputError, match="at least 16x16 pixels, got 40x15"):
        load_perceptual_metric("lpips")(*generate_frames(15, 40))
    with pytest.raises(InputError, match=r"shape \(16, 16, 3\), and truth has shape \(37, 50, 3\)"):
        load_perceptual_metric("resnet")(generate_frames(16, 16)[0], generate_frames()[0])


def test_rejects_weights_of_other_networks(network_paths, tmp_path):
    with pytest.raises(InputError, match="not the weights of resnet18"):
        load_perceptual_metric("resnet", str(network_paths["lpips"]))
    path = tmp_path / "modified.safetensors"
    save_file(load_file(network_paths["lpips"]) | {"features.28.bias": np.ones(3)}, path)
    with pytest.raises(InputError, match=r"features.28.bias has shape \(3,\), expected \(8,\)"):
        load_lpips(str(path))


def test_failed_download_names_the_repository(monkeypatch):
    def raise_offline_error(*_):
        raise huggingface_hub.errors.LocalEntryNotFoundError("no network")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", raise_offline_error)
    with pytest.raises(InputError, match=r"cannot download .* from timm/vgg16.tv_in1k"):
        load_lpips()


def test_shipped_linear_weights_match_the_published_sums(monkeypatch):
    monkeypatch.setattr(perceptual, "load_vgg", lambda _: [])
    linear = [np.asarray(weights) for weights in load_lpips().linear]
    assert tuple(map(len, linear)) == backbones.VGG_WIDTHS
    expected = [6.92599, 8.85833, 17.51501, 51.52132, 47.03486]
    assert [weights.sum() for weights in linear] == pytest.approx(expected, abs=1e-4)


def load_torch_state(repository):
    path = huggingface_hub.hf_hub_download(repository, "model.safetensors")
    return pytest.importorskip("safetensors.torch").load_file(path)


def to_torch_batch(frame):
    return pytest.importorskip("torch").from_numpy(frame / np.float32(255)).permute(2, 0, 1)[None]


def test_lpips_matches_the_lpips_package(footage):
    """Downloads VGG16. The second size is tiled."""
    lpips = pytest.importorskip("lpips")
    torch = pytest.importorskip("torch")
    # Current torch rejects the format of the package's weights file, so `read_tensors` reads it.
    network = lpips.LPIPS(net="vgg", version="0.1", pretrained=False, pnet_rand=True, verbose=False)
    names = [f"lin{index}.model.1.weight" for index in range(5)]
    linear = read_tensors(Path(lpips.__file__).parent / "weights/v0.1/vgg.pth", names, "lpips")
    for name in names:
        network.get_parameter(name).data = torch.from_numpy(linear[name])
    state = load_torch_state(backbones.VGG_REPOSITORY)
    network.net.load_state_dict(
        {key: state[f"features.{key.partition('.')[2]}"] for key in network.net.state_dict()}
    )
    for height, width in ((131, 203), (35, 901)):
        frames = [np.tile(frame, (1, 4, 1))[:height, :width] for frame in footage[::2]]
        expected = network(*map(to_torch_batch, frames), normalize=True).item()
        assert expected > 0.01
        assert load_perceptual_metric("lpips")(*frames) == pytest.approx(expected, abs=1e-5)


def test_resnet_distance_matches_torchvision(footage):
    """Downloads ResNet-18. The second size is tiled."""
    torchvision = pytest.importorskip("torchvision")
    feature_extraction = pytest.importorskip("torchvision.models.feature_extraction")
    network = torchvision.models.resnet18().eval()
    network.load_state_dict(load_torch_state(backbones.RESNET_REPOSITORY))
    extractor = feature_extraction.create_feature_extractor(
        network, ["layer1", "layer2", "layer3", "layer4"]
    )
    standardise = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])

    def extract_features(frame):
        stages = extractor(standardise(to_torch_batch(frame))).values()
        return [normalise_channels(stage[0].detach().numpy()) for stage in stages]

    for height, width in ((131, 203), (35, 1901)):
        frames = [np.tile(frame, (1, 8, 1))[:height, :width] for frame in footage[::2]]
        stages = zip(*map(extract_features, frames), strict=True)
        expected = np.mean([((first - second) ** 2).sum(axis=0).mean() for first, second in stages])
        assert expected > 0.01
        assert load_perceptual_metric("resnet")(*frames) == pytest.approx(expected, abs=1e-5)
