"""The jar cache, against a small Maven repository on loopback."""

import io
import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from drainline.broker import jars
from drainline.broker.cache import quiet
from drainline.errors import DrainlineError

SERVER_JAR = "kafka_2.13-1.2.3.jar"
ALL_JARS = {SERVER_JAR, "slf4j-simple-1.7.36.jar"}
FETCH = """
import sys
from drainline.broker import jars
jars.classpath(jars.SERVER, "1.2.3", lambda line: print(line, flush=True))
print("jgo" in sys.modules)
"""


class Repository(BaseHTTPRequestHandler):
    def do_GET(self):
        *group, artifact, version, name = self.path.strip("/").split("/")
        self.server.requests.append(name)
        if version == "9.9.9" or name.endswith(".sha1"):
            self.send_error(404)
            return
        if name.endswith(".pom"):
            body = (
                f"<project><groupId>{'.'.join(group)}</groupId><artifactId>{artifact}</artifactId>"
                f"<version>{version}</version></project>"
            ).encode()
        else:
            buffer = io.BytesIO()
            with zipfile.ZipFile(buffer, "w") as jar:
                jar.writestr("name", name)
            body = b"<html>Sign in</html>" if self.server.damaged else buffer.getvalue()
            self.server.jar_requested.set()
            self.server.may_answer.wait()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def maven(cache, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Repository) as server:
        server.requests, server.damaged = [], False
        server.jar_requested, server.may_answer = threading.Event(), threading.Event()
        server.may_answer.set()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv(jars.MIRROR_VARIABLE, f"http://me:secret@127.0.0.1:{server.server_port}")
        yield server
        server.may_answer.set()
        server.shutdown()


def fetch(cache, version="1.2.3"):
    jars.classpath(jars.SERVER, version, quiet)
    return {jar.name for jar in cache.glob("*/*.jar") if zipfile.is_zipfile(jar)}


def fetch_in_a_process():
    return subprocess.Popen([sys.executable, "-c", FETCH], stdout=subprocess.PIPE, text=True)


def test_a_cached_start_uses_neither_the_network_nor_jgo(maven, cache):
    assert fetch(cache) == ALL_JARS
    maven.requests.clear()
    assert fetch_in_a_process().communicate()[0] == "False\n"
    assert maven.requests == []


def test_two_processes_download_once(maven):
    maven.may_answer.clear()
    first = fetch_in_a_process()
    assert maven.jar_requested.wait(60)
    second = fetch_in_a_process()
    assert second.stdout.readline().startswith("Waiting for another process")
    maven.may_answer.set()
    assert first.communicate()[0].endswith("True\n")
    assert second.communicate()[0] == "False\n"
    assert maven.requests.count(SERVER_JAR) == 1


def test_a_killed_download_is_repeated(maven, cache):
    maven.may_answer.clear()
    with fetch_in_a_process() as process:
        assert maven.jar_requested.wait(60)
        process.kill()
    maven.may_answer.set()
    assert fetch(cache) == ALL_JARS


def test_a_truncated_jar_is_replaced(maven, cache):
    fetch(cache)
    next(cache.glob(f"*/{SERVER_JAR}")).write_bytes(b"PK")
    assert fetch(cache) == ALL_JARS


def test_a_damaged_download_is_not_cached(maven, cache):
    maven.damaged = True
    with pytest.raises(DrainlineError, match="arrived damaged"):
        fetch(cache)
    maven.damaged = False
    assert fetch(cache) == ALL_JARS


def test_an_unknown_version_is_named_and_the_password_is_not(maven, cache):
    with pytest.raises(DrainlineError, match=r"Could not download \S+:9\.9\.9") as caught:
        fetch(cache, "9.9.9")
    assert "secret" not in str(caught.value)


def test_an_unwritable_cache_names_the_remedy(maven, cache):
    cache.parent.write_text("a file")
    with pytest.raises(DrainlineError, match="Set XDG_CACHE_HOME"):
        fetch(cache)
