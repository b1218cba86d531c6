"""Reaches a Ray cluster, or starts one that stays on this machine."""

import logging
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from numlever.errors import NumleverError

CONNECT_SECONDS = 5
# A local cluster relies on private parts of Ray, which were checked in these releases. pyproject.toml has the same.
CHECKED_RELEASES = ("2.59", "2.60", "2.61")
_INSTALL = f"Run: pip install ray=={CHECKED_RELEASES[-1]}.0"


def check_address(address: str) -> None:
    """Refuses a `--ray` that cannot work. Call it before a model is loaded, as Ray itself would wait for minutes."""
    if find_spec("ray") is None:
        raise NumleverError(f"--ray needs Ray. {_INSTALL}")
    if address == "local" and not version("ray").startswith(tuple(f"{release}." for release in CHECKED_RELEASES)):
        raise NumleverError(
            f"--ray local needs Ray {CHECKED_RELEASES[0]} to {CHECKED_RELEASES[-1]}, and this is {version('ray')}. "
            f"With another release the cluster might have no token, or contact other machines. {_INSTALL}"
        )
    if address in ("local", "auto"):
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not parts.hostname or not parts.port:
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), CONNECT_SECONDS).close()
    except ValueError:
        raise NumleverError(f"--ray is {address!r}. Give local, auto, or an address such as head:6379.") from None
    except OSError as error:
        raise NumleverError(
            f"No Ray cluster answers at {address}: {error.strerror or error}. Start one with `ray start --head`, "
            "or use --ray local."
        ) from None


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Connects to Ray, and disconnects on leaving. A connection that the user made is left as it is."""
    import ray

    if ray.is_initialized():
        yield
        return
    with _kept_local() if address == "local" else nullcontext():
        _connect(address)
        try:
            yield
        finally:
            ray.shutdown()


@contextmanager
def _kept_local() -> Iterator[None]:
    """Keeps a new cluster on the loopback interface, with no usage statistics.

    Ray reads its switch for loopback on import, so that is set both in the environment and in Ray's module.

    Even without a dashboard or statistics, Ray's API server starts, and its one module asks cloud metadata
    addresses where it runs. No setting stops that, and actors need nothing from the server, so it is not started.
    """
    from ray._private import ray_constants
    from ray._private.node import Node

    environment = {"RAY_USAGE_STATS_ENABLED": "0", ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}
    with (
        patch.dict(os.environ, environment),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        patch.object(Node, "start_api_server"),
        _token_in_memory(),
    ):
        yield


@contextmanager
def _token_in_memory() -> Iterator[None]:
    """Makes Ray's processes prove themselves with a token, whatever the environment or the release has as a default.

    Ray would otherwise save a token in the home folder. It caches both its settings and the token.
    """
    from ray._raylet import (  # type: ignore[attr-defined]
        AuthenticationMode,
        AuthenticationTokenLoader,
        Config,
        get_authentication_mode,
    )

    token = os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex()
    try:
        with patch.dict(os.environ, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=token):
            Config.initialize("")
            AuthenticationTokenLoader.instance().reset_cache()
            if get_authentication_mode() != AuthenticationMode.TOKEN:
                raise NumleverError("Ray did not turn its token authentication on, so no local cluster was started.")
            try:
                yield
            finally:
                AuthenticationTokenLoader.instance().reset_cache()
    finally:
        Config.initialize("")


def _connect(address: str) -> None:
    import ray
    from ray.exceptions import AuthenticationError

    # Where Ray counts a TPU, which it takes any /dev/accel* for, it asks Google's metadata server about it.
    local: dict[str, Any] = {"include_dashboard": False, "resources": {"TPU": 0}} if address == "local" else {}
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **local)
    except AuthenticationError:
        raise NumleverError(
            f"The Ray cluster at {address} and this shell do not have the same token. Set RAY_AUTH_MODE=token, and "
            "RAY_AUTH_TOKEN as it was when the cluster started."
        ) from None
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise NumleverError(f"Cannot use Ray at {address}: {str(error).strip().splitlines()[0]}") from None
