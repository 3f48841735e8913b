"""Prints the peak resident memory of `rrpn interpolate` against a clip's length and size."""

import sys
import tempfile
from pathlib import Path

from common import make_clip, parse_video_argument, print_header, print_row, run_command

# Height, width and frames. The encoder's own memory stops growing within the first 20.
CLIPS = [(240, 426, 100), (240, 426, 1000), (2160, 3840, 32), (4320, 7680, 3)]
# A child inherits its parent's peak RSS, so a small intermediate process starts the command.
MEASURE = """import pathlib, resource, subprocess, sys
subprocess.run(sys.argv[2:], check=True)
pathlib.Path(sys.argv[1]).write_text(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))"""

if __name__ == "__main__":
    source = parse_video_argument(__doc__)
    print_header(["size", "frames", "GiB"])
    for height, width, count in CLIPS:
        with tempfile.TemporaryDirectory() as temporary_path:
            directory = Path(temporary_path)
            clip = make_clip(source, directory / "in.mp4", (height, width), count)
            wrapper = [sys.executable, "-c", MEASURE, str(directory / "peak")]
            run_command(directory, "interpolate", clip, "-o", directory / "o.mp4", wrapper=wrapper)
            peak = int((directory / "peak").read_text()) / 2**20
        print_row([f"{width}x{height}", count, peak])
