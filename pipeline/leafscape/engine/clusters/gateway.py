"""A cluster from a Dask Gateway server, which issues its TLS credentials."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import aiohttp
import dask
import dask_gateway
from distributed import Client

from leafscape.engine.clusters import profiles
from leafscape.errors import InputError, RunError


@contextmanager
def start_gateway(profile: profiles.Gateway) -> Iterator[Client]:
    """An adaptive cluster, shut down on leaving."""
    address = profile.address or dask.config.get("gateway.address", None)
    if not address:
        raise InputError("--cluster: give the gateway's `address`, or set DASK_GATEWAY__ADDRESS")
    with ExitStack() as stack:
        try:
            gateway = stack.enter_context(dask_gateway.Gateway(address, auth=profile.auth))
            cluster = stack.enter_context(gateway.new_cluster(**profile.options))
        except (
            aiohttp.ClientError,
            dask_gateway.GatewayClusterError,
            dask_gateway.GatewayServerError,
            ValueError,
        ) as error:
            raise RunError(f"the gateway at {address} gave no cluster: {error}") from error
        cluster.adapt(minimum=1, maximum=profile.maximum_workers)
        yield stack.enter_context(cluster.get_client(set_as_default=False))
