"""What goes wrong between us and a Hub dataset, in words that name the fix."""

from collections.abc import Iterator
from contextlib import contextmanager

from runner.core.errors import UserError


@contextmanager
def hub_errors(name: str) -> Iterator[None]:
    from huggingface_hub import errors

    login = "run `hf auth login`, or set HF_TOKEN"
    try:
        yield
    except errors.RevisionNotFoundError:
        raise UserError(f"the dataset {name} has no such revision; correct what follows the @") from None
    except errors.RepositoryNotFoundError:
        raise UserError(
            f"there is no dataset {name} on the Hub; check the name, or if it is private, {login}"
        ) from None
    except errors.HFValidationError:
        raise UserError(f"{name!r} is not the name of a Hub dataset; write it as OWNER/NAME") from None
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        fix = f"{login} to a token that has access" if status in (401, 403) else "try again later"
        raise UserError(f"the Hub answered HTTP {status} for the dataset {name}; {fix}") from None
    except Exception as error:
        # By name, as the Hub's client has changed its HTTP library more than once.
        kinds = {kind.__name__ for kind in type(error).__mro__}
        if kinds & {"TransportError", "ConnectionError", "TimeoutError", "LocalEntryNotFoundError"}:
            raise UserError(f"the Hub cannot be reached ({error}); check the network and HF_HUB_OFFLINE") from None
        raise
