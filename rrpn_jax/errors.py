"""The exception type for invalid user input."""


class InputError(ValueError):
    """A file, option or array is invalid. The message is one line that names the cause."""
