"""The other commands on a small and a large input, from a cold start and again."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from common import Row, make_clip, run_command

CLIPS = {"9 frames of 240p": ((240, 426), 9), "9 frames of 1080p": ((1080, 1920), 9)}
TRAINING = {
    "steps": 40,
    "data.crop": 128,
    "levels": 4,
    "data.real_per_batch": 4,
    "data.scenes_per_batch": 4,
    "data.pool_triplets": 256,
}


def run_benchmark(video: Path) -> Iterator[Row]:
    for name, shape in CLIPS.items():
        with tempfile.TemporaryDirectory() as temporary_path:
            directory = Path(temporary_path)
            (clips := directory / "clips").mkdir()
            clip = make_clip(video, clips / "in.mp4", *shape)
            commands = {
                "prepare": [clips, "-o"],
                "evaluate": [clip],
                "sweep": [clip, "--levels", 4, "-o"],
                "flow": [clip, "-o"],
            }
            for command, arguments in commands.items():
                outputs = (
                    [directory / f"{command}{n}"] * (arguments[-1] == "-o") for n in range(2)
                )
                cold, warm = (run_command(directory, command, *arguments, *out) for out in outputs)
                yield Row(
                    f"`rrpn {command}`, {name}", f"{cold:.1f} s, then {warm:.1f} s", "", "", ""
                )
            if shape == next(iter(CLIPS.values())):
                flags = [
                    f"--config.{key}={value}"
                    for key, value in (TRAINING | {"data.clips": clips}).items()
                ]
                run = run_command(
                    directory,
                    "train",
                    "--config",
                    "compact",
                    "--workdir",
                    directory / "run",
                    *flags,
                )
                yield Row(
                    "`rrpn train`, `fast`, 40 steps of 8x128x128",
                    f"{run:.1f} s",
                    "",
                    "",
                    "",
                )
