"""The cluster's side: replicas that hold the bundle and run the daemon's own engine."""

import asyncio
import hmac
import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import ray
from ray import serve
from starlette.requests import Request
from starlette.responses import Response

from cxr_daemon.config.base import Secret
from cxr_daemon.domain.verdict import Picture
from cxr_daemon.errors import ModelError
from cxr_daemon.inference import DEFAULT_BUNDLE, Analyser, Bundle
from cxr_daemon.inference.batching import Outputs, run_together
from cxr_daemon.inference.engine import open_engine
from cxr_daemon.inference.pixels import SIDE
from cxr_daemon.remote import BUNDLE_HEADER, WRONG_BUNDLE

MAX_BATCH = 32


@dataclass(frozen=True)
class Arguments:
    token_file: Path
    bundle: Path | None
    replicas: int
    cpus: int


class Replica:
    def __init__(self, arguments: Arguments, on_gpu: bool) -> None:
        self._authorization = f"Bearer {Secret(file=arguments.token_file).read()}".encode()
        self._bundle = Bundle.load(arguments.bundle or DEFAULT_BUNDLE)
        self._engine = open_engine(self._bundle, "onnx", "cuda" if on_gpu else "cpu", arguments.cpus)
        Analyser(self._bundle, self._engine).warm_up()

    async def __call__(self, request: Request) -> Response:
        if not hmac.compare_digest(request.headers.get("authorization", "").encode(), self._authorization):
            return Response(status_code=401)
        if request.headers.get(BUNDLE_HEADER) != self._bundle.id:
            return Response(self._bundle.id, WRONG_BUNDLE)
        if int(request.headers.get("content-length", 1 << 30)) > (MAX_BATCH + 1) * SIDE * SIDE:
            return Response(status_code=413)
        if (batch := _pixels(await request.body())) is None:
            return Response(status_code=400)
        body = io.BytesIO()
        np.savez(body, **await self._run(batch))  # type: ignore[arg-type]
        return Response(body.getvalue(), media_type="application/octet-stream")

    @serve.batch(max_batch_size=MAX_BATCH, batch_wait_timeout_s=0)
    async def _run(self, batches: list[Picture]) -> list[Outputs]:
        return await asyncio.to_thread(run_together, self._engine, batches)


def _pixels(body: bytes) -> Picture | None:
    try:
        batch = np.lib.format.read_array(io.BytesIO(body))
    except (ValueError, MemoryError):
        return None
    if batch.dtype == np.uint8 and batch.shape[1:] == (SIDE, SIDE) and len(batch):
        return batch
    return None


def deploy(arguments: Arguments, address: str, host: str, port: int) -> str:
    """Start or replace the application, which outlives this call. Returns what runs."""
    bundle = Bundle.load(arguments.bundle or DEFAULT_BUNDLE)
    Secret(file=arguments.token_file).read()
    try:
        ray.init(address=address, log_to_driver=False)
        gpus = int(ray.cluster_resources().get("GPU", 0) > 0)
        if gpus:
            resource, needed = "GPU", arguments.replicas
        else:
            resource, needed = "CPU", arguments.replicas * arguments.cpus
        if (present := ray.cluster_resources().get(resource, 0)) < needed:
            raise ModelError(f"{arguments.replicas} replicas need {needed} {resource}s; the cluster has {present:g}")
        serve.start(http_options={"host": host, "port": port, "location": "EveryNode"})
        deployment = serve.deployment(
            name="cxr-ensemble",
            num_replicas=arguments.replicas,
            max_ongoing_requests=2 * MAX_BATCH,
            health_check_period_s=2,
            ray_actor_options={"num_cpus": arguments.cpus, "num_gpus": gpus},
            logging_config={"enable_access_log": False},
        )(Replica)
        serve.run(deployment.bind(arguments, bool(gpus)), name="cxr-daemon")
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise ModelError(f"cannot deploy on the Ray cluster at {address}: {error}") from error
    return f"{arguments.replicas} replicas of {bundle.id} on {'GPUs' if gpus else 'processors'}"
