"""The choice between Docker and jars. testcontainers is real; the engine under it is a fake."""

import sys
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import MagicMock

import docker
import pytest
from docker.models.containers import ExecResult
from testcontainers.core import docker_client, utils
from testcontainers.core.config import testcontainers_config

from drainline.broker import settings
from drainline.errors import ClusterError
from drainline.testing import cluster

DONE = ExecResult(0, b"")


@pytest.fixture(autouse=True)
def engine(tmp_path, monkeypatch):
    socket = tmp_path / "docker.sock"
    socket.touch()
    engine = MagicMock(socket=socket)
    engine.version.return_value = {"Os": "linux"}
    engine.api.base_url = "http+docker://localhost"
    engine.api.port.return_value = [{"HostPort": "49000"}]
    container = engine.containers.create.return_value
    container.status = "running"
    container.exec_run.return_value = DONE

    monkeypatch.setenv("DOCKER_HOST", f"unix://{socket}")
    monkeypatch.setattr(docker, "from_env", lambda **_: engine)
    monkeypatch.setattr(docker, "DockerClient", lambda **_: engine)
    monkeypatch.setattr(docker_client, "get_docker_host", lambda: f"unix://{socket}")
    monkeypatch.setattr(utils, "inside_container", lambda: False)
    monkeypatch.setattr(testcontainers_config, "ryuk_disabled", True)
    monkeypatch.setattr(cluster, "wait_until_ready", lambda _, __, check_alive: check_alive())
    jars = SimpleNamespace(bootstrap="from-jars")
    monkeypatch.setattr(cluster, "LocalBroker", lambda: nullcontext(jars))
    return engine


@pytest.mark.parametrize("obstacle", ["no socket", "no answer", "windows", "not installed"])
def test_falls_back_to_the_jars_quietly(engine, obstacle, monkeypatch, capfd):
    match obstacle:
        case "no socket":
            engine.socket.unlink()
        case "no answer":
            engine.version.side_effect = docker.errors.DockerException
        case "windows":
            engine.version.return_value = {"Os": "windows"}
        case "not installed":
            monkeypatch.setitem(sys.modules, "testcontainers.core.docker_client", None)
    with cluster.kafka_cluster() as bootstrap:
        assert bootstrap == "from-jars"
    assert capfd.readouterr() == ("", "")


def test_runs_apaches_image_on_loopback_and_removes_it(engine):
    container = engine.containers.create.return_value
    with cluster.kafka_cluster() as bootstrap:
        assert bootstrap == "127.0.0.1:49000"
        created = engine.containers.create.call_args
        assert created.args == ("apache/kafka:4.3.1",)
        assert created.kwargs["ports"] == {"9092": ("127.0.0.1", None)}
        assert created.kwargs["environment"] == settings.container_environment()
        advertised = container.exec_run.call_args.kwargs["cmd"][-1]
        assert advertised == "HOST://127.0.0.1:49000,INTERNAL://127.0.0.1:9094"
        container.remove.assert_not_called()
    container.remove.assert_called_once()


def test_a_container_that_exits_is_quoted_and_removed(engine):
    container = engine.containers.create.return_value
    container.logs.return_value = b"java.io.IOException: No space left\n"
    container.exec_run.side_effect = lambda **_: setattr(container, "status", "exited") or DONE
    with pytest.raises(ClusterError, match="No space left"), cluster.kafka_cluster():
        pass
    container.remove.assert_called_once()


def test_an_engines_refusal_is_one_clear_error(engine):
    engine.containers.create.side_effect = docker.errors.DockerException("pull denied")
    with (
        pytest.raises(ClusterError, match=r"could not run .* pull denied"),
        cluster.kafka_cluster(),
    ):
        pass
