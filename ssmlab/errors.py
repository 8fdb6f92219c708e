"""The error that the commands print as one message, with no traceback."""


class UserError(Exception):
    """Something that the user can put right. The message names the file or key, and the remedy."""
