"""The `paper` network and loss in PyTorch, layer for layer, with random weights, for timing."""

import torch
from torch import Tensor, nn
from torch.nn import functional

WIDTHS = (24, 48, 96, 192, 426)
LEVELS = 3


def make_conv(
    width: int, size: int = 3, stride: int = 1, dilation: int = 1, bias: bool = True
) -> nn.Module:
    # Zero padding avoids the copy that replicate padding requires in PyTorch.
    return nn.LazyConv2d(width, size, stride, dilation * (size // 2), dilation, bias=bias)


def make_block(width: int, size: int = 3, stride: int = 1, dilation: int = 1) -> nn.Module:
    layers = (
        make_conv(width, size, stride, dilation, False),
        nn.BatchNorm2d(width),
        nn.LeakyReLU(0.1, True),
    )
    return nn.Sequential(*layers)


def resize_like(image: Tensor, template: Tensor) -> Tensor:
    return functional.interpolate(image, template.shape[2:], mode="bilinear")


def box_blur(image: Tensor) -> Tensor:
    return functional.avg_pool2d(image, 3, 1, 1)


def warp_both(first: Tensor, last: Tensor, state: Tensor) -> list[Tensor]:
    height, width = first.shape[2:]
    axes = [torch.linspace(-1, 1, side, device=first.device) for side in (width, height)]
    grid, scale = torch.stack(torch.meshgrid(*axes, indexing="xy"), -1), compute_grid_scale(first)
    flows = state[:, :4].permute(0, 2, 3, 1).split(2, -1)
    return [
        functional.grid_sample(image, grid + scale * flow, "bilinear", "border", True)
        for image, flow in zip((first, last), flows, strict=True)
    ]


def compute_grid_scale(image: Tensor) -> Tensor:
    return 2 / (torch.tensor(image.shape[:1:-1], device=image.device) - 1)


def blend_frames(first: Tensor, last: Tensor, state: Tensor) -> Tensor:
    from_first, from_last = warp_both(first, last, state)
    return from_last + state[:, 4:].sigmoid() * (from_first - from_last)


class ResidualLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.extractor = nn.Sequential(*(make_block(12) for _ in range(3)))
        sizes = (7, 3, 3, 3, 3)
        self.down = nn.ModuleList(
            nn.Sequential(make_block(w, k, 2), make_block(w, k))
            for w, k in zip(WIDTHS, sizes, strict=True)
        )
        self.up = nn.ModuleList(nn.Sequential(make_block(w), make_block(w)) for w in WIDTHS[:-1])
        self.coarse = nn.ParameterList(torch.full((w, 1, 1), 0.1) for w in WIDTHS[1:])
        self.head = make_conv(5)
        self.dilated = nn.Sequential(*(make_block(24, dilation=d) for d in (2, 4, 8)), make_conv(5))

    def forward(self, first: Tensor, last: Tensor, state: Tensor) -> Tensor:
        one, other = self.extractor(2 * torch.cat(warp_both(first, last, state)) - 1).chunk(2)
        mean, difference = (one + other) / 2, other - one
        detail = 2 * (mean - box_blur(mean))
        with torch.no_grad():
            gain = (box_blur((detail**2 + difference**2 / 2).mean(1, True)) + 0.003).rsqrt()
        features, skips = torch.cat([gain * detail, gain * difference, (state / 8).tanh()], 1), []
        for stage in self.down:
            skips.append(features := stage(features))
        for stage, weight, skip in reversed([*zip(self.up, self.coarse, skips, strict=False)]):
            features = stage(torch.cat([resize_like(weight * features, skip), skip], 1))
        residual = self.head(features)
        return state + resize_like(
            residual + self.dilated(torch.cat([features, residual], 1)), first
        )


class Refinement(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.context = nn.Conv2d(3, 64, 3, padding=1).requires_grad_(False)
        self.stem, self.head = make_conv(146, stride=2), make_conv(12)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.ReLU(), make_conv(146), nn.ReLU(True), make_conv(146))
            for _ in range(3)
        )

    def forward(self, first: Tensor, last: Tensor, state: Tensor) -> Tensor:
        def extract_features(frame: Tensor) -> Tensor:
            edges = (frame - box_blur(frame)).mean(1, True).abs().tanh()
            return torch.cat([frame, self.context(frame).relu(), edges], 1)

        warped = warp_both(extract_features(first), extract_features(last), state)
        features = self.stem(torch.cat([*warped, (state / 8).tanh()], 1))
        for residual in self.blocks:
            features = features + residual(features)
        return 0.1 * functional.pixel_shuffle(self.head(features), 2)


class Paper(nn.Module):
    def __init__(self, refined: bool) -> None:
        super().__init__()
        self.layer, self.refiner = ResidualLayer(), Refinement() if refined else None

    def compute_loss(self, *frames: Tensor) -> Tensor:
        total, state = 0, torch.zeros_like(frames[0][:, :1]).repeat(1, 5, 1, 1)
        for level in reversed(range(LEVELS)):
            first, middle, last = (functional.avg_pool2d(frame, 2**level) for frame in frames)
            state = self.layer(first, last, 2 * resize_like(state, first))
            frame = blend_frames(first, last, state)
            total = total + (frame - middle).abs().mean()
            for axis in (2, 3):
                flow, image = (x.diff(dim=axis).abs().mean(1) for x in (state[:, :4], middle))
                total = total + 0.01 * (flow * (-2 * image).exp()).mean()
        if self.refiner:
            total = total + (frame + self.refiner(first, last, state) - middle).abs().mean()
        return total
