"""The exceptions that Ulna raises on purpose."""


class Error(Exception):
    """Base of every error that Ulna reports. Raised itself for an option that makes no sense."""


class ModelError(Error):
    """The file is no model, or is a damaged or inconsistent one."""


class UnsupportedError(Error):
    """The model is sound, but Ulna or the chosen backends cannot run all of it."""


class InputError(Error):
    """A feed has the wrong name, shape or type, or holds an index that is out of range."""


class DeviceError(Error):
    """A backend's device is missing, or failed."""
