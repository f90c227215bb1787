"""Ctrl-C in a blocking call, wherever it lands."""

import _thread
import asyncio
import itertools
import sys
import threading

import pytest

from drainline.client.portal import Portal


class Unconnected:
    async def __aenter__(self):
        return self

    async def close(self):
        pass


@pytest.fixture
def portal():
    made = Portal(Unconnected())
    yield made
    made.stop().join()


def echo(portal, value):
    return portal.call(lambda _: asyncio.sleep(0, value))


def interrupts(step, function, *arguments):
    """Raise at the nth place where Python runs signal handlers. False if there are fewer."""
    places = itertools.count()

    def interrupt(frame, event, argument):
        if event in {"call", "c_return"} and next(places) == step:
            raise KeyboardInterrupt

    try:
        sys.setprofile(interrupt)
        function(*arguments)
        sys.setprofile(None)
    except KeyboardInterrupt:
        return True
    return False


def test_a_signal_that_wakes_no_thread_ends_the_wait(portal):
    """As one does that arrives just before the thread sleeps, or on another thread."""
    tasks = []

    async def work(_):
        tasks.append(asyncio.current_task())
        await asyncio.sleep(0.05)
        _thread.interrupt_main()
        await asyncio.sleep(30)

    with pytest.raises(KeyboardInterrupt):
        portal.call(work)
    portal.call(lambda _: asyncio.wait(tasks))
    assert tasks[0].cancelled()


def test_at_any_step_of_a_call_its_work_is_cancelled_and_the_client_goes_on(portal):
    # Left running, `waiting()` would take an event that the next call should get.
    tasks = []

    async def work(_):
        tasks.append(asyncio.current_task())
        await asyncio.sleep(0.02)

    async def left_running(_):
        return [task for task in tasks if not (task.done() or task.cancelling())]

    step = echo(portal, 0)
    while interrupts(step, portal.call, work):
        assert portal.call(left_running) == [], step
        step += 1
    assert step > 0


def test_at_any_step_of_closing_the_client_can_still_be_closed():
    for step in itertools.count():
        portal = Portal(Unconnected())
        echo(portal, 0)
        interrupted = interrupts(step, portal.stop)
        thread = portal.stop()
        thread.join(30)
        assert not thread.is_alive(), step
        if not interrupted:
            break
    assert step > 0


def test_while_the_thread_starts_the_next_call_starts_another(portal, monkeypatch):
    start = threading.Thread.start

    def interrupted_start(thread):
        start(thread)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(threading.Thread, "start", interrupted_start)
        echo(portal, 0)
    assert [echo(portal, n) for n in range(100)] == list(range(100))
