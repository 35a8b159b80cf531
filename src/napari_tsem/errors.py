"""The exception type for user-facing errors, and the inspection of other libraries' errors."""

OUT_OF_MEMORY_MESSAGE = (
    "There is too little free memory for this image. Close other programs, run fewer scans at "
    "once, or crop or downsample it."
)


class InputError(ValueError):
    """The input cannot give a reliable result. The message names the value and the remedy.

    Attributes
    ----------
    code : str
        The category of a file read or write error, and empty for any other error. Only a message
        with a code may contain a directory name or text from a header.
    """

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


def is_out_of_memory(error: BaseException) -> bool:
    """ITK and `threading` raise a `RuntimeError`, which only its message identifies."""
    markers = "Failed to allocate memory", "bad_alloc", "bad allocation", "can't start new thread"
    if isinstance(error, RuntimeError):
        return any(marker in str(error) for marker in markers)
    return isinstance(error, MemoryError)


def get_error_cause(error: Exception) -> str:
    """Return the message's last line. ITK puts its source file first and the cause last."""
    return str(error).strip().rpartition("\n")[2] or type(error).__name__
