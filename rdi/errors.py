"""The root of our exceptions."""


class RdiError(Exception):
    """A failure whose message is meant for the user. It never holds a secret."""

    exit_status = 1


class ConfigurationError(RdiError):
    """The user has to change a file, a flag or a server setting; trying again will not help."""

    exit_status = 2
