"""TFDS builders, which write ArrayRecord files without TensorFlow."""

import collections
import contextlib
import functools
import io
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds
from etils import epath

from rrpn_jax.data.layouts import FrameFiles
from rrpn_jax.data.prepared import FORMAT_VERSION, INFO_FILE, frame_keys
from rrpn_jax.errors import InputError
from rrpn_jax.files import digest_file, digest_values, is_local, publish_files

# TFDS holds a shard in memory while it writes it.
SHARD_BYTES = 2**28

Records = Iterator[tuple[int, dict[str, Any]]]


# TFDS's usual builder needs TensorFlow to shuffle more than 1 GB. Grain shuffles on reading.
class RrpnWindows(tfds.core.ShardBasedBuilder):
    """Windows of consecutive video frames, for frame interpolation."""

    VERSION = tfds.core.Version(f"{FORMAT_VERSION}.0.0")

    def __init__(
        self, examples: Sequence[FrameFiles], metadata: dict[str, Any], directory: Path
    ) -> None:
        self._examples, self._metadata_values = examples, metadata
        super().__init__(data_dir=directory, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        # TFDS cannot leave a Sequence's images encoded, and a triplet needs only three of them.
        frames = {key: tfds.features.Image() for key in frame_keys(self._metadata_values["window"])}
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict({"name": tfds.features.Text(), **frames}),
            metadata=tfds.core.MetadataDict(self._metadata_values),
        )

    def _shard_iterators_per_split(self, dl_manager: Any) -> dict[str, list[Callable[[], Records]]]:
        shards: dict[str, dict[int, list[FrameFiles]]] = collections.defaultdict(dict)
        written: collections.Counter[str] = collections.Counter()
        for example in self._examples:
            index = written[example.split] // SHARD_BYTES
            shards[example.split].setdefault(index, []).append(example)
            written[example.split] += sum(path.stat().st_size for path in example.paths)
        return {
            split: [functools.partial(_read_records, shard) for shard in numbered.values()]
            for split, numbered in shards.items()
        }


class Vimeo90kTriplets(RrpnWindows):
    """Vimeo-90K's triplets, from Xue et al., Video Enhancement with Task-Oriented Flow (2019)."""


def _read_records(examples: Sequence[FrameFiles]) -> Records:
    for index, (name, _, paths) in enumerate(examples):
        files = zip(frame_keys(len(paths)), paths, strict=True)
        yield index, {"name": name} | {key: path.read_bytes() for key, path in files}


def check_target(target: epath.Path) -> None:
    """Requires a new or empty `target`. Temporary directories of killed jobs may remain."""
    if target.exists():
        if not target.is_dir() or not all(p.match(".rrpn-*.partial") for p in target.iterdir()):
            raise InputError(f"{target}: already exists; choose a new directory")
    elif is_local(target) and not (parent := Path(target).resolve().parent).is_dir():
        raise InputError(f"{target}: the directory {parent} does not exist")


@contextlib.contextmanager
def create_staging_directory(target: epath.Path) -> Iterator[Path]:
    """A temporary directory, on the file system of `target` if that is local."""
    parent = None
    if is_local(target):
        # An existing directory may be a mount point, or have a read-only parent.
        parent = Path(target).resolve() if target.exists() else Path(target).resolve().parent
    try:
        with tempfile.TemporaryDirectory(prefix=".rrpn-", suffix=".partial", dir=parent) as path:
            yield Path(path)
    # ArrayRecord reports a failed write as RuntimeError.
    except (OSError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or str(error).partition(";")[0]
        raise InputError(f"{target}: cannot be written ({cause})") from error


def write_set(
    builder_class: type[RrpnWindows],
    examples: Sequence[FrameFiles],
    metadata: dict[str, Any],
    target: epath.Path,
) -> None:
    """Builds a set, and publishes it with `metadata` under `target` when it is complete."""
    fingerprint = digest_values((split, *map(digest_file, paths)) for _, split, paths in examples)
    metadata = {"format_version": FORMAT_VERSION, "fingerprint": fingerprint, **metadata}
    with create_staging_directory(target) as staging:
        builder = builder_class(examples, metadata, staging)
        tfds.disable_progress_bar()
        with contextlib.redirect_stdout(io.StringIO()):
            builder.download_and_prepare(
                download_config=tfds.download.DownloadConfig(try_download_gcs=False)
            )
        _publish_set(Path(builder.data_dir), target)


def _publish_set(built: Path, target: epath.Path) -> None:
    # Where files move one by one, the file that identifies a set goes last.
    files = sorted(built.iterdir(), key=lambda file: file.name == INFO_FILE)
    if not is_local(target):
        for file in files:
            epath.Path(file).copy(target / file.name)
    elif target.exists():
        # Renaming over it would leave a shell that ran `-o .` in a deleted directory.
        publish_files({Path(target, file.name): file for file in files}, previous=[])
    else:
        built.replace(Path(target).resolve())
