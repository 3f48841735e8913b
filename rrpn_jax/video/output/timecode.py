"""SMPTE timecodes, whose last field counts frames and so depends on the frame rate."""

import re
from fractions import Fraction

_TIMECODE = re.compile(r"(\d+):(\d\d):(\d\d)([:;.])(\d+)")


def convert_timecode(
    timecode: str, source_rate: Fraction, output_rate: Fraction, start: Fraction
) -> str:
    """The timecode of the frame `start` seconds after `timecode`, counted at `output_rate`.

    Text that is not a timecode is returned unchanged.
    """
    if not (match := _TIMECODE.fullmatch(timecode)):
        return timecode
    hours, minutes, seconds, frames = map(int, match.group(1, 2, 3, 5))
    source_fps, output_fps = max(round(source_rate), 1), max(round(output_rate), 1)
    # Drop-frame counting skips this many labels in each minute that is not a multiple of ten.
    drop_count = source_fps // 15 if match[4] != ":" and source_fps % 30 == 0 else 0
    minutes += 60 * hours
    index = (60 * minutes + seconds) * source_fps + frames - drop_count * (minutes - minutes // 10)
    position = index + start * source_rate
    # A block is ten minutes.
    block_count, remainder = divmod(position, 600 * source_fps - 9 * drop_count)
    minute_in_block = max(int(remainder) - drop_count, 0) // (60 * source_fps - drop_count)
    position += drop_count * (9 * block_count + minute_in_block)
    seconds, frames = divmod(position * output_fps // source_fps, output_fps)
    separator = ";" if drop_count and output_rate % Fraction(30000, 1001) == 0 else ":"
    clock = f"{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{clock}{separator}{frames:02}"
