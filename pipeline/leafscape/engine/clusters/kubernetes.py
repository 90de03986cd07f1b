"""A cluster from the Dask operator on Kubernetes.

The operator's own Python client and autoscaler speak plain TCP to the scheduler, so the manifests
are applied directly and the number of workers is fixed.
"""

import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import kr8s
from distributed import Client, Security
from kr8s.objects import Secret, Service, new_class

from leafscape.engine.clusters.local import LOOPBACK_ANY_PORT
from leafscape.engine.clusters.profiles import Kubernetes
from leafscape.engine.clusters.workers import ENVIRONMENT
from leafscape.errors import RunError

_PORT = 8786
_KEYS = "/etc/leafscape-tls"
_API = "kubernetes.dask.org/v1"
_TLS = [
    *("--protocol", "tls", "--tls-ca-file", f"{_KEYS}/tls.crt"),
    *("--tls-cert", f"{_KEYS}/tls.crt", "--tls-key", f"{_KEYS}/tls.key"),
    *("--dashboard-address", LOOPBACK_ANY_PORT),
]


def secret_manifest(profile: Kubernetes, name: str, security: Any) -> dict[str, Any]:
    """The throwaway key of one cluster."""
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "kubernetes.io/tls",
        "metadata": {"name": name, "namespace": profile.namespace},
        "stringData": {"tls.crt": security.tls_ca_file, "tls.key": security.tls_scheduler_key},
    }


def _pod(profile: Kubernetes, name: str, role: str, command: list[str], **more: Any) -> Any:
    size = {"cpu": "1", "memory": str(profile.memory)}
    container = {
        "name": role,
        "image": profile.image,
        "command": ["dask", role, *command, *_TLS],
        "env": [{"name": key, "value": value} for key, value in ENVIRONMENT.items()],
        "envFrom": [{"secretRef": {"name": secret}} for secret in profile.secrets],
        "resources": {"requests": size, "limits": size},
        "volumeMounts": [{"name": "tls", "mountPath": _KEYS, "readOnly": True}],
        **more,
    }
    pod = {"containers": [container], "volumes": [{"name": "tls", "secret": {"secretName": name}}]}
    return pod | (
        {"serviceAccountName": profile.service_account} if profile.service_account else {}
    )


def cluster_manifest(profile: Kubernetes, name: str) -> dict[str, Any]:
    """The DaskCluster: a scheduler behind a service inside the cluster, and its workers."""
    address = f"tls://{name}-scheduler.{profile.namespace}.svc.cluster.local:{_PORT}"
    port = {"name": "tcp-comm", "protocol": "TCP"}
    scheduler = _pod(
        profile,
        name,
        "scheduler",
        ["--port", str(_PORT)],
        ports=[{**port, "containerPort": _PORT}],
        readinessProbe={"tcpSocket": {"port": port["name"]}, "periodSeconds": 5},
    )
    service = {
        "type": "ClusterIP",
        "selector": {"dask.org/cluster-name": name, "dask.org/component": "scheduler"},
        "ports": [{**port, "port": _PORT, "targetPort": port["name"]}],
    }
    worker_options = ["--nthreads", "1", "--memory-limit", str(profile.memory), "--no-dashboard"]
    worker = _pod(profile, name, "worker", [address, *worker_options])
    return {
        "apiVersion": _API,
        "kind": "DaskCluster",
        "metadata": {"name": name, "namespace": profile.namespace},
        "spec": {
            "scheduler": {"spec": scheduler, "service": service},
            "worker": {"replicas": profile.workers, "spec": worker},
        },
    }


@contextmanager
def start_kubernetes(profile: Kubernetes) -> Iterator[Client]:
    """A client through a port forward. The cluster and its key are deleted on leaving."""
    name = f"leafscape-{uuid.uuid4().hex[:8]}"
    security = Security.temporary()
    with ExitStack() as stack:
        try:
            dask_cluster = new_class("DaskCluster", version=_API, asyncio=False)
            for resource in (
                Secret(secret_manifest(profile, name, security)),
                dask_cluster(cluster_manifest(profile, name)),
            ):
                resource.create()
                stack.callback(resource.delete)
            service = _ready_service(profile, name)
        except (kr8s.ServerError, kr8s.NotFoundError, kr8s.APITimeoutError, ValueError) as error:
            raise RunError(f"Kubernetes gave no cluster: {error}") from error
        port = stack.enter_context(service.portforward(_PORT, local_port="auto"))
        address = f"tls://127.0.0.1:{port}"
        yield stack.enter_context(Client(address, security=security, set_as_default=False))


def _ready_service(profile: Kubernetes, name: str) -> Service:
    deadline = time.monotonic() + profile.wait
    service = Service.get(f"{name}-scheduler", profile.namespace, timeout=int(profile.wait))
    while not service.ready():
        if time.monotonic() > deadline:
            raise RunError(f"the scheduler of {name} did not start; can the image be pulled?")
        time.sleep(2)
    return service
