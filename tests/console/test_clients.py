import asyncio
import json

import pytest

from drainline.ports import Outgoing
from drainline.protocol.limits import MIB

ODD = "../a/b?c#d %2F é\x1b<b>"


async def events(response):
    """Each as (name, data, id)."""
    fields = {}
    async for line in response.aiter_lines():
        if line:
            name, _, value = line.partition(": ")
            fields[name] = value
        else:
            if "event" in fields:
                yield fields["event"], json.loads(fields["data"]), fields.get("id")
            fields = {}


def stream(http, turn, last=None):
    headers = {"Last-Event-ID": last} if last else {}
    return http.stream("GET", "/v1/turns/events", params=turn, headers=headers)


async def test_a_turn_is_sent_once_and_any_text_survives(http):
    value = {"big": 2**70, "text": "\ud800 \u2028"}
    body = json.dumps({"session": ODD, "turn_id": ODD, "input": value})
    send = {"content": f"\ufeff{body}\r\n", "headers": {"Content-Type": "Application/JSON"}}
    sent = await http.post("/v1/turns", **send)
    assert (sent.status_code, sent.json()) == (202, {"session": ODD, "turn_id": ODD, "known": True})
    first = (await http.get("/v1/turns/result", params=sent.json())).json()
    again = await http.post("/v1/turns?wait=30s", **send)
    assert (first["outcome"], first["output"], again.json()) == ("completed", value, first)
    view = (await http.get("/v1/session", params={"session": ODD})).json()
    assert view["previous"]["turn_id"] == ODD


async def test_an_id_that_nobody_sent_is_said_to_be_unknown(http):
    query = {"session": "s", "turn_id": "typo"}
    found = await http.get("/v1/turns/result", params=query | {"wait": "0"})
    assert (found.status_code, found.json()) == (202, query | {"known": False})


async def test_sessions_and_history_come_in_pages(http, site):
    for session in (ODD, "a", "b"):
        await site.client.ask(session, "hello")
    page = (await http.get("/v1/sessions", params={"after": ODD, "limit": 1})).json()
    assert [row["id"] for row in page] == ["a"]
    view = (await http.get("/v1/session", params={"session": "a", "last": 0})).json()
    assert (view["history"], view["history_start"]) == ([], page[0]["history_length"])
    refused = await http.get("/v1/session", params={"session": "a", "last": -1})
    assert refused.json() == {"error": "last is -1. Give a whole number from 0."}


async def test_turns_are_delayed_and_scheduled(http):
    later = {"session": ODD, "turn_id": "t", "input": 1, "at": "2100-01-01T00:00:00Z"}
    assert (await http.post("/v1/turns", json=later)).status_code == 202
    named = {"session": ODD, "name": ODD}
    daily = named | {"input": 2, "cron": "@daily"}
    assert (await http.post("/v1/schedule", json=daily)).json()["status"] == "delivered"
    view = (await http.get("/v1/session", params={"session": ODD})).json()
    assert [(each["name"], each["input"]) for each in view["timers"]] == [(ODD, 2), ("t", 1)]
    assert (await http.post("/v1/unschedule", json=named)).json()["status"] == "delivered"
    refused = await http.post("/v1/schedule", json=daily | {"cron": "every day"})
    assert refused.status_code == 400 and "Give minute, hour" in refused.json()["error"]


async def test_polling_without_waiting_gets_there(http, site):
    await site.client.ask("s", "hello", turn_id="t")
    query = {"session": "s", "turn_id": "t", "wait": "0"}
    async with asyncio.timeout(30):
        while (found := await http.get("/v1/turns/result", params=query)).status_code == 202:
            pass
    assert found.json()["output"] == "hello"


async def test_a_stream_resumes_on_another_server_with_nothing_repeated(start_server):
    first, second, turn = (
        await start_server(),
        await start_server(),
        {"session": "s", "turn_id": "t"},
    )
    await first.post("/v1/turns", json={**turn, "input": {"ask": "may I?"}})
    async with stream(first, turn) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        coming = events(response)
        chunk, waiting = sorted([await anext(coming), await anext(coming)])
        await first.stop()
        assert [event async for event in coming] == []
    assert (chunk[:2], waiting[1]["request"]) == (
        ("chunk", {"data": "before", "step": None}),
        "may I?",
    )

    answer = {**turn, "name": "approval", "value": "yes", "wait_id": waiting[1]["wait_id"]}
    assert (await second.post("/v1/turns/signal", json=answer)).json()["status"] == "delivered"
    async with stream(second, turn, chunk[2]) as response:
        rest = [event async for event in events(response) if event[0] != "waiting"]
    async with stream(second, turn) as response:
        whole = [event async for event in events(response) if event[0] != "waiting"]
    assert [chunk, *rest] == whole
    assert (rest[-2][1]["data"], rest[-1][0], rest[-1][1]["output"]) == ("after", "result", "yes")
    async with stream(second, turn, rest[-1][2]) as response:
        assert response.status_code == 204
    async with stream(second, {**turn, "turn_id": "other"}, chunk[2]) as response:
        assert response.status_code == 400
    assert (await second.post("/v1/turns/signal", json=answer)).json()["status"] == "rejected"


async def test_cancel(http, site):
    sent = await site.client.submit("s", {"ask": 1})
    await sent.waiting()
    said = await http.post("/v1/turns/cancel", json={"session": "s", "turn_id": sent.id})
    assert (said.json()["status"], (await sent.result()).outcome) == ("delivered", "cancelled")


async def test_a_server_that_stops_tells_whoever_waits(http, site):
    turn = {"session": "s", "turn_id": "t", "input": {"ask": 1}}
    waiting = asyncio.create_task(http.post("/v1/turns?wait=5m", json=turn))
    await site.until_turn("t", "waiting")
    await http.stop()
    assert (await waiting).status_code == 503 and "ask again" in (await waiting).text


async def test_bad_requests_say_why_and_send_nothing(http, site):
    async def endless():
        for _ in range(3):
            yield b" " * MIB

    good = '{"session": "s", "input": 1'
    for query, body, status, complaint in [
        (
            "",
            '{\n"session" 1}',
            400,
            "not valid JSON (Expecting ':' delimiter at line 2, column 11)",
        ),
        ("", good + "0" * 5000 + "}", 400, "thousands of digits"),
        ("", "[]", 400, "body"),
        ("", b"\xff\xfe\xfa", 400, "not UTF-8"),
        ("", '{"session": "s"}', 400, "input: Field required"),
        ("", '{"session": 5, "input": 1}', 400, "session"),
        ("", '{"session": " ", "input": 1}', 400, "empty"),
        ("", '{"session": "\\ud800", "input": 1}', 400, "nicode"),
        ("", '{"session": "s", "input": NaN}', 400, "not JSON"),
        ("", good + ', "turnid": "t"}', 400, "turnid"),
        ("", good + ', "ttl": "soon"}', 400, "ttl"),
        ("", '{"session": "s", "input": ' + "[" * 200 + "]" * 200 + "}", 400, "nested"),
        ("", '{"session": "s", "input": ' + "[" * 99_999 + "]" * 99_999 + "}", 400, "nested"),
        ("?wait=1h", good + "}", 400, "up to 5m"),
        ("", json.dumps({"session": "s", "input": "x" * MIB}), 400, "too large"),
        ("", " " * (2 * MIB + 1), 413, "too large"),
        ("", endless(), 413, "too large"),
    ]:
        headers = {"Content-Type": "application/json"}
        reply = await http.post(f"/v1/turns{query}", content=body, headers=headers)
        assert (reply.status_code, complaint in reply.json()["error"]) == (status, True), reply.text
    assert await site.client.turns() == []


@pytest.mark.parametrize("path", ["/v1/nothing", "/pages/../app.py", "/pages/%2e%2e/app.py"])
async def test_an_unknown_route_points_to_the_list(http, path):
    reply = await http.get(path)
    assert reply.status_code == 404 and "/openapi.json" in reply.json()["error"]


async def test_a_result_is_that_of_the_turn_that_ran_and_not_of_an_earlier_send(http, site):
    busy = await site.client.submit("s", {"ask": 1})
    await busy.waiting()
    turn = {"session": "s", "turn_id": "t"}
    send = {**turn, "input": 1, "if_busy": "reject"}
    assert (await http.post("/v1/turns", json=send)).status_code == 202
    await busy.cancel()
    await busy.result()
    await site.client.ask("s", 2, turn_id="t")
    assert (await http.get("/v1/turns/result", params=turn)).json()["output"] == 2


async def test_a_server_whose_reader_has_ended_fails_its_probe(http, site):
    assert (await http.get("/livez")).status_code == 200
    await site.workers[0].stop()
    await site.log.append(Outgoing(site.names.control, 0, None, b'{"format_version": 999}'))
    assert "Upgrade" in (await http.get("/v1/status")).json()["error"]
    assert (await http.get("/livez")).status_code == 503
