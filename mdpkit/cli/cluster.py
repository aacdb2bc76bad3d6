"""The Dask cluster that `--scheduler` names."""

from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager

from mdpkit.core.extras import import_extra
from mdpkit.errors import Diagnostic, MdpError

_SECONDS_TO_CONNECT = 10


@contextmanager
def executor(scheduler: str | None) -> Iterator[Executor | None]:
    """The workers of the `--scheduler`, if one is named."""
    if not scheduler:
        yield None
        return
    distributed = import_extra("distributed")
    try:
        client = distributed.Client(scheduler, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        message = f"no Dask scheduler answers at `{scheduler}`"
        raise MdpError(Diagnostic(message, notes=(str(error),))) from None
    losses = CancelledError, distributed.KilledWorker, distributed.client.ClosedClientError
    with client:
        try:
            yield client.get_executor(pure=False)
        except losses as error:
            message = f"the cluster at `{scheduler}` did not finish the job"
            raise MdpError(Diagnostic(message, notes=(repr(error),))) from None
