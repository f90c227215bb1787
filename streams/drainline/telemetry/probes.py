"""`/livez`, `/readyz` and `/metrics`. They share the event loop, so a blocked one fails them."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING

from drainline.errors import InvalidInput
from drainline.telemetry import metrics
from drainline.telemetry.metrics import Histogram, Sample

if TYPE_CHECKING:
    import prometheus_client


async def _nothing() -> Iterable[Sample]:
    return ()


@dataclass
class Vitals:
    """A service fills these in once it runs."""

    unready: Callable[[], str | None] = lambda: "starting"
    """Why it should get no new work, if there is a reason."""
    samples: Callable[[], Awaitable[Iterable[Sample]]] = _nothing


@asynccontextmanager
async def serving(
    host: str, port: int | None, labels: Mapping[str, str], announce: Callable[[str], object]
) -> AsyncIterator[Vitals]:
    """Without a port, nothing listens. `labels` go on every sample."""
    vitals = Vitals()
    if port is None:
        yield vitals
        return
    from aiohttp import web
    from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

    async def live(_: web.Request) -> web.Response:
        return web.Response(text="alive\n")

    async def ready(_: web.Request) -> web.Response:
        reason = vitals.unready()
        return web.Response(text=f"{reason or 'ready'}\n", status=503 if reason else 200)

    async def scrape(_: web.Request) -> web.Response:
        body = generate_latest(_Scrape(await vitals.samples(), labels))
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    app = web.Application()
    app.add_routes(
        [web.get("/livez", live), web.get("/readyz", ready), web.get("/metrics", scrape)]
    )
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise cannot_listen(host, port, error) from None
        announce(f"Probes and metrics are at {url(host, runner.addresses[0][1])}/metrics")
        yield vitals
    finally:
        await runner.cleanup()


def url(host: str, port: int) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


def cannot_listen(host: str, port: int, error: OSError) -> InvalidInput:
    return InvalidInput(
        f"Cannot listen on port {port} of {host} ({error.strerror}). Choose another port, or 0 "
        "for a free one, and an address of this machine."
    )


@dataclass
class _Scrape:
    samples: Iterable[Sample]
    labels: Mapping[str, str]

    def collect(self) -> Iterator["prometheus_client.Metric"]:
        from prometheus_client import Metric, ProcessCollector

        families: dict[metrics.Metric, Metric] = {}
        for metric, value, values in self.samples:
            name = f"drainline_{metric.name}"
            if metric not in families:
                families[metric] = Metric(name.removesuffix("_total"), metric.help, metric.kind)
            add = families[metric].add_sample
            labels = {**self.labels, **dict(zip(metric.labels, map(str, values), strict=True))}
            if isinstance(value, Histogram):
                bounds = *(str(float(bound)) for bound in metrics.BOUNDS), "+Inf"
                for bound, count in zip(bounds, accumulate(value.counts), strict=True):
                    add(f"{name}_bucket", {**labels, "le": bound}, count)
                add(f"{name}_count", labels, sum(value.counts))
                add(f"{name}_sum", labels, value.sum)
            else:
                add(name, labels, value)
        yield from families.values()
        yield from ProcessCollector(registry=None).collect()
