import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from redis import Redis

from tests.fencing import resources
from tests.support.servers import postgres_server, redis_server


@pytest.fixture(scope="session")
def postgres_url():
    with postgres_server() as url:
        yield url


@pytest.fixture(scope="session")
def redis_url():
    with redis_server() as url:
        yield url


@contextmanager
def service(folder):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        script = Path(__file__).with_name("service.py")
        command = [sys.executable, script, folder, str(listener.fileno())]
        server = subprocess.Popen(command, pass_fds=[listener.fileno()])
    try:
        yield url
    finally:
        server.kill()
        server.wait()


@pytest.fixture(scope="session")
def services(tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    with service(folder) as one, service(folder) as other:
        yield folder, (one, other)


@pytest.fixture
def delivery(services):
    folder, urls = services
    for path in folder.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return resources.Delivery(folder, urls)


@pytest.fixture
def third_server(services):
    with service(services[0]) as url:
        yield url


@pytest.fixture
def sqlite(tmp_path):
    return resources.Sqlite(tmp_path / "db")


@pytest.fixture
def postgres(postgres_url):
    return resources.Postgres(postgres_url)


@pytest.fixture
def async_postgres(postgres_url):
    return resources.AsyncPostgres(postgres_url)


@pytest.fixture
def redis(redis_url):
    with Redis.from_url(redis_url) as client:
        yield resources.Redis(client)


@pytest.fixture
def async_redis(redis, redis_url):
    return resources.AsyncRedis(redis.deps, redis_url)


@pytest.fixture
def file(tmp_path):
    return resources.File(tmp_path)


@pytest.fixture
def threads():
    with ThreadPoolExecutor(8) as executor:
        yield executor
