"""Writes an untrained network with the layers of YOLOv8s, as ONNX.

Usage: detector.py FOLDER NAME...

A name is `float32` or `float16`, for a dynamic batch, or ends in `-1` for a batch of one.
`resnet18` is that classifier instead, in float16.

Untrained, it would find nothing. So a constant is added to its class logits, which gives each
picture 300 candidates for 30 objects, each of a class of its own.
"""

import sys
from pathlib import Path
from typing import Any

import torch
from torch import nn

SIDE, CLASSES, BINS = 640, 80, 16
STRIDES = (8, 16, 32)


def conv(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> Any:
    """Batch normalisation is folded in, as in an exported model."""
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2), nn.SiLU())


class Stage(nn.Module):  # type: ignore[misc]
    """C2f: half of the channels go through bottlenecks, and every step's result is kept."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1, adds: bool = False) -> None:
        super().__init__()
        half, self.adds = outputs // 2, adds
        self.first, self.last = conv(inputs, outputs, 1), conv((2 + depth) * half, outputs, 1)
        self.steps = nn.ModuleList(conv(half, half) + conv(half, half) for _ in range(depth))
        self.half_width = half

    def forward(self, features: Any) -> Any:
        parts = list(self.first(features).split(self.half_width, 1))
        for step in self.steps:
            parts.append(step(parts[-1]) + parts[-1] if self.adds else step(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Detector(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.stem = conv(3, 32, stride=2)
        self.backbone = nn.ModuleList(
            nn.Sequential(conv(width // 2, width, stride=2), Stage(width, width, depth, adds=True))
            for width, depth in [(64, 1), (128, 2), (256, 2), (512, 1)]
        )
        self.squeeze, self.pooled = conv(512, 256, 1), conv(1024, 512, 1)
        self.up = nn.ModuleList([Stage(768, 256), Stage(384, 128)])
        self.shrink = nn.ModuleList([conv(128, 128, stride=2), conv(256, 256, stride=2)])
        self.down = nn.ModuleList([Stage(384, 256), Stage(768, 512)])
        self.sides, self.classes = (
            nn.ModuleList(
                nn.Sequential(conv(width, inner), conv(inner, inner), nn.Conv2d(inner, outputs, 1))
                for width in (128, 256, 512)
            )
            for inner, outputs in [(64, 4 * BINS), (128, CLASSES)]
        )
        self.expectation = nn.Conv2d(BINS, 1, 1, bias=False)
        self.expectation.weight.data = torch.arange(float(BINS)).view(1, BINS, 1, 1)

        cells = [
            (x + 0.5, y + 0.5, stride)
            for stride in STRIDES
            for y in range(SIDE // stride)
            for x in range(SIDE // stride)
        ]
        centres, prior = torch.tensor(cells), torch.full((CLASSES, len(cells)), -8.0)
        for cluster in range(30):
            row, column = 22 + cluster // 6 * 8, 8 + cluster % 6 * 12
            place = slice(row, row + 2), slice(column, column + 5)
            prior[cluster, : 80 * 80].view(80, 80)[place] = 1
            centres[: 80 * 80].view(80, 80, 3)[place] = torch.tensor([column, row, STRIDES[0]])
        self.register_buffer("cells", centres.T)
        self.register_buffer("prior", prior)

    def forward(self, pictures: Any) -> Any:
        levels = [self.stem(pictures)]
        for stage in self.backbone:
            levels.append(stage(levels[-1]))
        pools = [self.squeeze(levels[4])]
        for _ in range(3):
            pools.append(nn.functional.max_pool2d(pools[-1], 5, 1, 2))
        rising = [self.pooled(torch.cat(pools, 1))]
        for stage, level in zip(self.up, [levels[3], levels[2]], strict=True):
            doubled = nn.functional.interpolate(rising[-1], scale_factor=2)
            rising.append(stage(torch.cat([doubled, level], 1)))
        outputs = [rising[2]]
        for shrink, stage, level in zip(self.shrink, self.down, rising[1::-1], strict=True):
            outputs.append(stage(torch.cat([shrink(outputs[-1]), level], 1)))

        bins, logits = (
            torch.cat([head(it).flatten(2) for head, it in zip(heads, outputs, strict=True)], 2)
            for heads in (self.sides, self.classes)
        )
        bins = bins.view(-1, 4, BINS, self.cells.shape[1]).transpose(1, 2).softmax(1)
        near, far = self.expectation(bins)[:, 0].split(2, 1)
        boxes = torch.cat([self.cells[:2] + (far - near) / 2, near + far], 1) * self.cells[2]
        return torch.cat([boxes, (logits + self.prior).sigmoid()], 1)


class Residual(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        first, second = (
            nn.Conv2d(inputs, outputs, 3, stride, 1),
            nn.Conv2d(outputs, outputs, 3, 1, 1),
        )
        self.steps = nn.Sequential(first, nn.ReLU(), second)
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, features: Any) -> Any:
        return (self.steps(features) + self.shortcut(features)).relu()


def resnet18() -> Any:
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    return nn.Sequential(
        *[nn.Conv2d(3, 64, 7, 2, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1)],
        *map(Residual, widths, widths[1:]),
        *[nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)],
    )


def main(folder: Path, names: list[str]) -> None:
    for name in names:
        torch.manual_seed(1)
        is_detector = name != "resnet18"
        model, side = (Detector().eval(), SIDE) if is_detector else (resnet18().eval(), 224)
        print(f"{sum(it.numel() for it in model.parameters())} parameters", file=sys.stderr)
        element_type = getattr(torch, name.removesuffix("-1")) if is_detector else torch.half
        dynamic = [] if name.endswith("-1") else ["images", "output0"]
        torch.onnx.export(
            model.to(element_type),
            (torch.zeros(1, 3, side, side, dtype=element_type),),
            str(folder / f"{name}.onnx"),
            input_names=["images"],
            output_names=["output0"],
            dynamic_axes={port: {0: "batch"} for port in dynamic},
            dynamo=False,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
