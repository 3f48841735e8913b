"""The collective operations of a compiled program."""

import math
import re
from typing import NamedTuple

import jax

_KINDS = "all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute|collective-broadcast"
_INSTRUCTION = re.compile(rf"= (.+?) ({_KINDS})(?:-done)?\(")
_ARRAY = re.compile(r"(?:pred|[a-z]+(\d+))\[([\d,]*)\]")


class Collective(NamedTuple):
    """One array that a collective outputs on each device."""

    kind: str
    shape: tuple[int, ...]
    bytes: int


def find_collectives(program: jax.stages.Compiled) -> list[Collective]:
    """Parses the HLO text, in which a loop's body appears once."""
    found = []
    for results, kind in _INSTRUCTION.findall(program.as_text() or ""):
        for bits, sides in _ARRAY.findall(results):
            shape = tuple(int(side) for side in sides.split(",") if side)
            found.append(Collective(kind, shape, math.prod(shape) * int(bits or 8) // 8))
    return found
