"""The exceptions that a user is meant to see."""


class InputError(ValueError):
    """The job or an input is wrong. The message names the file, the place and the cause."""


class RunError(RuntimeError):
    """The run failed although its inputs passed their checks. The same command resumes it."""
