import asyncio
import socket

import httpx
import pytest

from drainline.authoring.effect import Happened, NotHappened
from drainline.errors import InvalidInput
from drainline.fencing import (
    FenceMiddleware,
    OutcomeUnknown,
    delivery_headers,
    delivery_reconciler,
    raise_if_stale,
)
from tests.fencing.resources import effect, until

SESSION, TOKEN = ("Drainline-Session", "s"), ("Drainline-Token", "1")


@pytest.fixture
def client(delivery):
    with httpx.Client(base_url=delivery.url, trust_env=False, verify=False, timeout=30) as client:
        yield client


@pytest.mark.parametrize(
    "headers",
    [
        [],
        [SESSION],
        [TOKEN],
        [SESSION, TOKEN, TOKEN],
        [SESSION, TOKEN, ("Idempotency-Key", "")],
        *([SESSION, (TOKEN[0], bad)] for bad in ["", "1.0", "1e3", "1_0", str(2**63), "9" * 5000]),
        *([(SESSION[0], bad), TOKEN] for bad in ["", "%ff", "x" * 257]),
    ],
)
def test_bad_headers_get_400(delivery, client, headers):
    response = client.post("/words", content="a", headers=headers)
    assert (response.status_code, delivery.words()) == (400, [])
    assert "delivery_headers" in response.json()["detail"]


def test_paths_say_where_a_token_is_needed_and_one_counts_anywhere(delivery, client):
    assert client.post("/wordsmith", content="open").status_code == 201
    assert client.post("/words/1", content="no").status_code == 400
    delivery.post(effect(2, "k"), "keyed", "/elsewhere")
    assert delivery.post(effect(1), "zombie", "/elsewhere").status_code == 409
    assert delivery.reconcile(3, "k") == Happened({"added": "keyed"})
    assert delivery.words() == ["open", "keyed"]


def test_another_process_replays_the_response_to_the_same_request_only(delivery):
    delivery.post(effect(1, "k"), "a")
    again = delivery.post(effect(2, "k"), "a", url=delivery.deps)
    assert (again.status_code, again.headers["location"]) == (201, "/words/1")
    assert again.headers["Drainline-Fence"] == "replayed"
    assert delivery.post(effect(2, "k"), "b").status_code == 422
    assert delivery.post(effect(2), "x" * 1001).status_code == 413
    assert delivery.words() == ["a"]


def test_a_higher_token_waits_for_requests_in_another_process(delivery, threads):
    folder = delivery.path.parent
    try:
        held = [threads.submit(delivery.post, effect(1, k), k, "/words?hold") for k in "ab"]
        until(lambda: len(list(folder.glob("holding-*"))) == 2)
        answer = threads.submit(delivery.reconcile, 2, "a")
        successor = threads.submit(delivery.post, effect(2), "new", url=delivery.deps)
        until(lambda: delivery.post(effect(1), "", "/words?refuse").headers.get("Drainline-Fence"))
        delivery.add(effect(1, session="stranger"), "stranger")
        assert not answer.done()
    finally:
        (folder / "release").touch()

    assert answer.result() == Happened({"added": "a"})
    assert [it.result().status_code for it in (*held, successor)] == [201] * 3
    assert delivery.words() in (["stranger", "a", "b", "new"], ["stranger", "b", "a", "new"])


def test_a_request_that_died_in_the_app_is_unknown(delivery, third_server):
    assert delivery.post(effect(1, "raise"), "a", "/words?raise").status_code == 500
    with pytest.raises(httpx.TransportError):
        delivery.post(effect(1, "die"), "a", "/words?die", third_server)

    for key in ("raise", "die"):
        with pytest.raises(OutcomeUnknown, match="began and did not end"):
            delivery.reconcile(2, key)
        again = delivery.post(effect(2, key), "a", f"/words?{key}")
        assert (again.status_code, again.headers["Drainline-Fence"]) == (500, "unknown")
    assert delivery.words() == ["a", "a"]


def test_a_sender_frozen_in_mid_upload_holds_nobody_up(delivery):
    headers = "".join(f"{k}: {v}\r\n" for k, v in delivery_headers(effect(1, "k")).items())
    with socket.create_connection(("127.0.0.1", httpx.URL(delivery.url).port)) as zombie:
        start = "POST /words HTTP/1.1\r\nHost: test\r\nContent-Length: 2\r\nExpect: 100-continue"
        zombie.sendall(f"{start}\r\n{headers}\r\n".encode())
        assert zombie.recv(4096).startswith(b"HTTP/1.1 100")
        with pytest.raises(NotHappened):
            delivery.reconcile(2, "k")
        zombie.sendall(b"ab")
        assert zombie.recv(4096).startswith(b"HTTP/1.1 409")
    assert delivery.words() == []


def test_the_apps_own_refusal_is_neither_stale_nor_success(delivery):
    raise_if_stale(delivery.post(effect(1, "k"), "a", "/words?refuse"))
    with pytest.raises(OutcomeUnknown, match="409"):
        delivery.reconcile(2, "k")
    reconcile = delivery_reconciler(f"{delivery.url}/words/", result=lambda reply: reply.status)
    assert reconcile(effect(3, "k")) == Happened(409)


def test_a_silent_service_is_unknown():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(OutcomeUnknown, match="did not answer"):
            delivery_reconciler(url, timeout="50ms")(effect(1))
    with pytest.raises(InvalidInput, match="URL"):
        delivery_reconciler("no scheme")(effect(1))


@pytest.mark.parametrize("second", [effect(2), effect(1, "k")], ids=["successor", "same key"])
async def test_a_request_that_hangs_gets_the_next_a_503(tmp_path, second):
    entered = asyncio.Event()

    async def app(scope, receive, send):
        entered.set()
        await asyncio.Future()

    transport = httpx.ASGITransport(FenceMiddleware(app, tmp_path, timeout="50ms"))
    async with httpx.AsyncClient(transport=transport, base_url="http://test") as client:
        hung = asyncio.create_task(client.post("/", headers=delivery_headers(effect(1, "k"))))
        await entered.wait()
        response = await client.post("/", headers=delivery_headers(second))
        hung.cancel()
        await asyncio.wait([hung])
    assert (response.status_code, response.headers["Drainline-Fence"]) == (503, "busy")
