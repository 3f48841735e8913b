import subprocess
import sys
from pathlib import Path

from tests.media import pan, write_clip

SCENES = Path(__file__).parents[1] / "experiments" / "format_1" / "scenes"
SCRIPT = """
import shutil, sys
for name in ("grain tensorflow_datasets array_record orbax optax ml_collections tensorboard "
             "matplotlib rrpn_jax.training").split():
    sys.modules[name] = None
from rrpn_jax.cli.main import main
shutil.copytree(sys.argv[1], "scenes")
flow = "flow scenes/a/frame10.png scenes/a/frame11.png -o scenes/a/flow10.flo"
for command in ("evaluate scenes", "evaluate clip.mkv", flow, "evaluate scenes --flow"):
    assert main([*command.split(), "--model=blend"]) == 0, command
"""


def test_evaluate_and_flow_run_without_the_train_extra(tmp_path):
    write_clip(tmp_path / "clip.mkv", pan(3), codec="ffv1", pix_fmt="bgr0")
    command = [sys.executable, "-c", SCRIPT, SCENES]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
