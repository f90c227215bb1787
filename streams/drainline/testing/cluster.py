"""A throwaway Kafka for tests: in a container where Docker runs, else from Apache's jars."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, Any

from drainline.broker import LocalBroker, settings
from drainline.broker.directory import failure_cause
from drainline.broker.readiness import wait_until_ready
from drainline.errors import ClusterError

if TYPE_CHECKING:
    from testcontainers.core.container import DockerContainer

_DEFAULT_ENGINE = "unix:///var/run/docker.sock"

# Kafka must advertise the published port, which is known only once the container runs.
_HOLD = (
    "until [ -f /tmp/listeners ]; do sleep 0.1; done; "
    'export KAFKA_ADVERTISED_LISTENERS="$(cat /tmp/listeners)"; exec /etc/kafka/docker/run'
)
_RELEASE = 'echo "$1" > /tmp/listeners.new && mv /tmp/listeners.new /tmp/listeners'


@contextmanager
def kafka_cluster() -> Iterator[str]:
    """Start an empty broker, yield its bootstrap address, and remove it afterwards."""
    if _docker_runs():
        with _container() as bootstrap:
            yield bootstrap
    else:
        with LocalBroker() as broker:
            yield broker.bootstrap


def _docker_runs() -> bool:
    try:
        import docker
        from testcontainers.core.docker_client import get_docker_host

        engine = get_docker_host() or _DEFAULT_ENGINE
        if engine.startswith("unix://") and not os.path.exists(engine.removeprefix("unix://")):
            return False
        environment = {**os.environ, "DOCKER_HOST": engine}
        with closing(docker.from_env(environment=environment, timeout=2)) as client:
            return bool(client.version()["Os"] == "linux")
    except Exception:  # Not installed, not running or not ours to use: the jars will do.
        return False


@contextmanager
def _container() -> Iterator[str]:
    from testcontainers.core.container import DockerContainer

    with ExitStack() as stack:
        try:
            container = DockerContainer(
                settings.IMAGE, env=settings.container_environment()
            ).with_command(["sh", "-c", _HOLD])
            stack.callback(container.stop)
            bootstrap = _run(container)
        except ClusterError:
            raise
        except Exception as error:  # Docker's, requests' and testcontainers' own.
            raise ClusterError(
                f"Docker could not run {settings.IMAGE}: {' '.join(str(error).split())}. "
                "Check that it can pull the image, or stop Docker to use a local broker."
            ) from error
        yield bootstrap


def _run(container: "DockerContainer") -> str:
    from testcontainers.core.config import ConnectionMode

    engine = container.get_docker_client()
    direct = engine.get_connection_mode() is ConnectionMode.docker_host
    local = direct and engine.host() in ("localhost", settings.LOOPBACK)
    # testcontainers would publish on every interface. Only an engine elsewhere needs that.
    binding: Any = (settings.LOOPBACK, None) if local else None
    container.ports[str(settings.CONTAINER_PORT)] = binding
    container.start()

    host = settings.LOOPBACK if local else container.get_container_host_ip()
    bootstrap = f"{host}:{container.get_exposed_port(settings.CONTAINER_PORT)}"
    container.exec(["sh", "-c", _RELEASE, "sh", settings.container_listeners(bootstrap)])

    def read_log() -> str:
        return b"".join(container.get_logs()).decode(errors="replace")

    def check_alive() -> None:
        container.reload()
        if container.status != "running":
            raise ClusterError(
                f"Kafka did not start in {settings.IMAGE}: {failure_cause(read_log())}. "
                "Fix that, or stop Docker to use a local broker."
            )

    wait_until_ready(bootstrap, read_log, check_alive)
    return bootstrap
