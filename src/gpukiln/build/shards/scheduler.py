"""Reaching a Dask scheduler, and finding the workers that can compile for this gpukiln."""

import ipaddress
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from gpukiln.build.tool_digest import code_digest
from gpukiln.core.errors import NetworkError, UsageError
from gpukiln.core.progress import Reporter

if TYPE_CHECKING:
    from distributed import Client

_CONNECT_SECONDS = 5
_SECONDS_FOR_A_WORKER = 3  # one that has just been started
_TLS_FIX = (
    "name the cluster's certificates in DASK_DISTRIBUTED__COMM__TLS__CA_FILE and "
    "DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT, as docs/shards.md shows"
)


def check_address(address: str) -> str:
    """The address in full. A client can run anything on the workers, so only loopback may do without TLS."""
    full = address.strip() if "://" in address else f"tcp://{address.strip()}"
    try:
        parts = urlsplit(full)
        is_whole = parts.scheme in ("tcp", "tls") and parts.hostname and parts.port
    except ValueError:
        is_whole = False
    if not is_whole:
        raise UsageError(f"--scheduler {address} is not a scheduler's address", "write it as tls://HOST:8786")
    if not _is_private(full):
        raise UsageError(
            f"{full} is not on this machine, and has no TLS: anyone who reaches it can run programs on its workers",
            f"start the cluster with TLS, and give tls://{parts.netloc}; docs/shards.md has the commands",
        )
    return full


@contextmanager
def connected(address: str) -> Iterator["Client"]:
    """Dask's own settings give the certificates."""
    try:
        import dask.config
        from distributed import Client, Security
    except ImportError:
        fix = "install gpukiln with its dask extra, or pip install distributed beside it"
        raise UsageError("--scheduler needs Dask, which is not installed", fix) from None

    logging.getLogger("distributed.client").disabled = True  # it logs a traceback for each lost connection
    dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"})  # the sources are a task's argument
    is_tls = address.startswith("tls://")
    security = Security(require_encryption=is_tls)
    certificates = security.get_tls_config_for_role("client")
    if is_tls and not (certificates["ca_file"] and certificates["cert"]):
        raise UsageError(f"{address} needs a certificate, and Dask's settings name none", _TLS_FIX)
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, security=security, set_as_default=False)
    except OSError as error:
        fix = f"check that it runs there, and {_TLS_FIX}" if is_tls else "check that it runs there, without TLS"
        raise NetworkError(f"cannot reach a Dask scheduler at {address}: {error}", fix) from None
    with client:
        yield client


def fit_workers(client: "Client", address: str, reporter: Reporter) -> list[str]:
    """The addresses of the workers that have this very gpukiln. It is an error if there is none."""
    deadline = time.monotonic() + _SECONDS_FOR_A_WORKER
    while not client.nthreads() and time.monotonic() < deadline:
        time.sleep(0.1)
    workers = sorted(client.nthreads())
    if not workers:
        raise UsageError(
            f"the scheduler at {address} has no worker", f"start one on each machine: dask worker {address}"
        )
    if exposed := [worker for worker in workers if not _is_private(worker)]:
        raise UsageError(
            f"the worker {exposed[0]} is not on loopback, and has no TLS",
            "start the cluster with TLS, or its workers with --host 127.0.0.1",
        )

    digests = client.run(code_digest, workers=workers, on_error="return")
    ours = code_digest()
    fit = [worker for worker in workers if digests.get(worker) == ours]
    if not fit:
        raise UsageError(f"no worker of {address} has this gpukiln", "install the same one beside each, and restart it")
    for worker in sorted(set(workers) - set(fit)):
        reporter.warn(f"the worker {worker} is left out, as it has another gpukiln or none")
    return fit


def _is_private(address: str) -> bool:
    parts = urlsplit(address)
    if parts.scheme == "tls" or parts.hostname == "localhost":
        return True
    try:
        return ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        return False
