"""Every error that this package raises on purpose. A message names the cause and the remedy."""


class RGBTError(Exception):
    """The base of all our errors."""


class InputError(RGBTError, ValueError):
    """A frame, argument or output path is wrong."""


class ModelFileError(RGBTError):
    """A model file is missing, damaged, foreign, or built for another machine."""


class DataError(RGBTError):
    """A dataset or its labels are wrong."""


class ExportError(RGBTError):
    """An export could not be built, or does not compute what its source does."""


class UnsupportedOperator(ExportError):
    """The network needs something that this format cannot run."""


class BackendError(RGBTError):
    """This machine lacks the library or device that the job needs."""


class GPUError(RGBTError):
    """The CUDA driver reported a fault."""


class UnknownOption(InputError, TypeError):
    """A keyword that a function does not take. Python's own error for that is a TypeError."""
