"""The errors that are explained to the user, with no traceback."""

import errno


class UserError(Exception):
    """A fault that the user can mend. The message names the cause and the fix."""


class NeedsNetworkError(UserError):
    """An input is not cached, and this worker is offline. The engine answers with a worker that is online."""


class HungError(UserError):
    """A process that a stage waits for did not answer in time."""


def explain_os_error(error: OSError) -> str:
    """The cause and the fix of a fault of the file system."""
    where = error.filename or "the folder in use"
    elsewhere = "or choose another folder (--results for reports, RUNNER_CACHE for artifacts, HF_HOME for models)"
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"the disk is full at {where}; free some space (`runner cache prune`), {elsewhere}"
    # With no file named, a refusal may be of anything, such as a socket.
    if error.errno == errno.EROFS or (error.filename and error.errno in (errno.EACCES, errno.EPERM)):
        return f"{where} is read-only or not yours ({error.strerror}); change its permissions, {elsewhere}"
    return f"{error.filename}: {error.strerror}" if error.filename else str(error)
