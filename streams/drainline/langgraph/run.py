"""What the parts of one run of a graph share: its tasks, and the scopes of their calls."""

import asyncio
from collections.abc import Callable, Iterable, MutableMapping
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn, TypeVar
from uuid import UUID

from langchain_core.runnables.config import var_child_runnable_config
from langgraph._internal._constants import PULL

from drainline.authoring.runs import AgentRun
from drainline.authoring.steps import runner_of
from drainline.concurrency import on_loop
from drainline.errors import DrainlineError
from drainline.langgraph.branches import Branches
from drainline.langgraph.conversation import Conversation
from drainline.langgraph.journal import Journal
from drainline.langgraph.recalling import Recall
from drainline.langgraph.strands import Spot, Strand, Visit
from drainline.protocol.replay.events import scope_of

T = TypeVar("T")

FIRST_SCOPE = "%graph/"
"""Of the notes of a turn's first graph outside any scope."""
ENDS = "ends"
PULLED = f"~{PULL}, "


class Task(NamedTuple):
    namespace: str
    """Such as `outer:ID|inner:ID`, with its own name and id last."""
    graph: str
    """The namespace of its checkpoint."""
    checkpoint: str
    path: str
    tool_calls: list[str]
    """The ids of those that it is a part of."""

    @property
    def handles_error(self) -> bool:
        return "node_error_handler" in self.path.split(", ")

    @property
    def pulled(self) -> bool:
        """Whether edges start it, and not `Send` or a call. Its id then depends on those edges."""
        return self.path.startswith(PULLED) and not self.handles_error

    @property
    def name(self) -> str:
        return self.namespace.rpartition("|")[2].rpartition(":")[0]


def ids_in(namespace: str) -> list[str]:
    """Of the tasks along a namespace, the outermost first."""
    return [part.rpartition(":")[2] for part in namespace.split("|") if ":" in part]


class Run:
    def __init__(
        self,
        agent: AgentRun,
        scope: str,
        context: Any,
        conversation: Conversation,
        state: MutableMapping[str, Any] | None,
        prefix: str,
    ) -> None:
        self.agent, self.turn, self.context = agent, agent.turn, context
        self.conversation = conversation
        self.notes = runner_of(self.turn).notes
        self.journal = Journal(self.notes, scope, agent.format_1)
        self.recall = Recall(agent, self.journal, state, f"{prefix}untold")
        self.loop = asyncio.get_running_loop()
        self.first_release = False
        """It began in format 1, where calls have no lanes, and facts may be missing."""
        self.over = False
        self.held_back = False
        """A rehearsal has stopped it short of anything new."""
        self.loss: str | None = None
        """Why the context is not as a replayed call had left it."""
        self.tasks: dict[str, Task] = {}
        self.unfinished: set[str] = set()
        """Those that an earlier attempt left, with calls or a question, until they run again."""
        self.subgraphs: set[str] = set()
        """The namespaces of those that an earlier attempt left."""
        self.questions: set[str] = set()
        """The ids of the interrupts and breakpoints that may have been asked."""
        self.entered: set[str] = set()
        """Those that have calls, and are running."""
        self.visits: dict[str, Visit] = {}
        """The newest of each task, since the graph was last invoked."""
        self.strands: dict[UUID, Strand] = {}
        """By the id of LangChain's run."""
        self.in_calls: list[Strand] = []
        """Once for each call of the turn's that it is in."""
        self.branches = Branches(self.notes)
        self._recorded = {scope_of(mark.id) for mark in self.notes.trace.marks}
        self._streamed: set[str] = set()

    @property
    def notes_its_end(self) -> bool:
        """False if release 1 began it."""
        return not self.first_release or ENDS in self.journal.facts

    def awaiting(self, namespace: str) -> str:
        """A scope with no calls, which a replay awaits until that graph has planned its step."""
        return self.journal.scope + namespace

    def along(self, namespace: str) -> list[str]:
        """The tasks that a namespace is in. An error handler is not in the task that it follows."""
        ids = ids_in(namespace)
        handlers = [id in self.tasks and self.tasks[id].handles_error for id in ids]
        return [id for n, id in enumerate(ids) if handlers[n + 1 : n + 2] != [True]]

    def around(self, task: str) -> list[str]:
        return self.along(self.tasks[task].namespace)[:-1]

    def has_calls(self, task: str) -> bool:
        return f"{task}/" in self._recorded

    def begin(self, task: str, input: Any = None) -> Visit:
        last = self.visits.get(task)
        visit = self.visits[task] = Visit(task, last.attempt + 1 if last else 1, input)
        if last is not None:
            last.stale = True
        self.unfinished.discard(task)
        if task in self._streamed:
            self._streamed.remove(task)
            self.notes.stream(self.journal.scope + task, None, reset=True)
        if self.has_calls(task):
            self.enter(Strand(visit, None))
        return visit

    def enter(self, strand: Strand) -> None:
        """Before a run's first call."""
        if not (visit := strand.visit).entered:
            visit.entered = True
            self.entered.add(visit.task)
            if not self.has_calls(visit.task):
                calls = [call.id for call in strand.calls() if call.task != visit.task]
                self.tasks[visit.task] = self.tasks[visit.task]._replace(tool_calls=calls)
                self.journal.remember(f"task {visit.task}", list(self.tasks[visit.task]))
                self._recorded.add(f"{visit.task}/")
            self.notes.enter(f"{visit.task}/", retries=visit.attempt > 1)

    def forget_visits(self) -> None:
        for visit in self.visits.values():
            visit.stale = True
        self.visits.clear()

    def effects_of(self, tasks: Iterable[str]) -> list[str]:
        scopes = {f"{task}/" for task in tasks}
        return [id for id in self.notes.trace.intents if scope_of(id) in scopes]

    def strand(self, task: str, attempt: int = 1) -> Strand:
        """Of the code that calls this. Call it in the task's context, on any thread."""
        callbacks = (var_child_runnable_config.get() or {}).get("callbacks")
        strand = self.strands.get(getattr(callbacks, "parent_run_id", None))  # type: ignore[arg-type]
        if strand is not None and strand.visit.task == task:
            return strand
        # Some runnable was given callbacks of its own, in place of the graph's.
        visit = self.visits.get(task)
        if visit is None or visit.attempt < attempt:
            visit = self.on_loop(lambda: self.begin(task))
        return Strand(visit, None)

    def asyncio_tasks(self) -> set[asyncio.Task[Any]]:
        """Those in which its nodes and tool calls began."""
        starts = (strand.start for strand in list(self.strands.values()))  # Threads add to it.
        return {start.task for start in starts if start and start.task}

    def busy_tasks(self) -> set[asyncio.Task[Any]]:
        """Of those, the ones that go on, with no call under way in them at any depth."""
        tasks = {strand.visit.task for strand in self.in_calls}
        nodes = tasks.union(*map(self.around, tasks))
        tools = {call for strand in self.in_calls for call in strand.calls()}
        waiting = {
            each.start.task
            for each in list(self.strands.values())
            if each.start and each.visit.task in nodes and (not each.lane or each.call in tools)
        }
        return {task for task in self.asyncio_tasks() - waiting if not task.done()}

    def watch(self, spot: Spot) -> None:
        if spot.task is not None:
            self.branches.add(spot.task)

    def stream(self, task: str, chunk: Any) -> None:
        self._streamed.add(task)
        self.notes.stream(self.journal.scope + task, chunk)

    def fail(self, error: DrainlineError) -> NoReturn:
        self.on_loop(lambda: self.notes.fail(error))
        raise error

    def on_loop(self, function: Callable[[], T]) -> T:
        """Plain nodes and tools run in threads, and so do the subgraphs that they invoke."""
        if on_loop(self.loop):
            return function()
        result: Future[T] = Future()

        def call() -> None:
            try:
                result.set_result(function())
            except BaseException as error:
                result.set_exception(error)

        self.loop.call_soon_threadsafe(call)
        return result.result()


RUN: ContextVar[Run] = ContextVar("drainline_graph_run")


def task_in(metadata: dict[str, Any] | None) -> str:
    return str((metadata or {}).get("langgraph_checkpoint_ns", "")).rpartition(":")[2]


def current_task() -> str:
    return task_in((var_child_runnable_config.get() or {}).get("metadata"))


def current_scope() -> str:
    return (task := current_task()) and f"{task}/"
