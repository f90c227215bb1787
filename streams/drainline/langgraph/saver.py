"""A checkpointer on a mapping of JSON values, such as `turn.state`."""

import json
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_id,
    get_checkpoint_metadata,
    writes_sort_key,
)

from drainline.langgraph import cells

Changes = dict[str, Any]
"""None deletes a key."""


class Place(NamedTuple):
    thread: str
    namespace: str
    id: str

    @classmethod
    def of(cls, config: RunnableConfig) -> "Place":
        given = config["configurable"]
        namespace = given.get("checkpoint_ns") or ""
        return cls(str(given["thread_id"]), namespace, get_checkpoint_id(config) or "")

    def key(self, *write: object) -> str:
        return cells.PREFIX + json.dumps([*self, *write], separators=(",", ":"))

    def config(self) -> RunnableConfig:
        names = "thread_id", "checkpoint_ns", "checkpoint_id"
        return {"configurable": dict(zip(names, self, strict=True))}


class Saver(BaseCheckpointSaver[int]):
    """A checkpoint's key is its place. That of a pending write adds the task and an index."""

    def __init__(self, state: MutableMapping[str, Any]) -> None:
        super().__init__()
        self._state = state
        self._places: set[Place] = set()
        self._writes: dict[Place, set[tuple[str, int]]] = defaultdict(set)
        for key in state:
            self._index(key, True)

    def apply(self, changes: Mapping[str, Any]) -> None:
        for key, value in changes.items():
            self._index(key, value is not None)
            if value is None:
                del self._state[key]
            else:
                self._state[key] = value

    def newest(self, thread: str, namespace: str = "") -> Place | None:
        return max((p for p in self._places if p[:2] == (thread, namespace)), default=None)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        asked = Place.of(config)
        place = asked if asked.id else self.newest(*asked[:2])
        return self._load(place) if place is not None and place in self._places else None

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        asked = (config or {}).get("configurable", {})
        below = get_checkpoint_id(before) if before else None
        given = 0
        for place in sorted(self._places, key=lambda place: place.id, reverse=True):
            named = place.config()["configurable"].items()
            if any(asked.get(name) is not None and str(asked[name]) != it for name, it in named):
                continue
            if (below and place.id >= below) or given == limit:
                continue
            found = self._load(place)
            if all(found.metadata.get(name) == value for name, value in (filter or {}).items()):
                given += 1
                yield found

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        parent = Place.of(config)
        place, made = parent._replace(id=checkpoint["id"]), dict[str, Any]()
        before = self._state.get(parent.key(), {}).get("values", {})
        unchanged = checkpoint["channel_versions"].keys() - new_versions.keys()
        values = {name: before[name] for name in unchanged & before.keys()}
        for name, value in checkpoint["channel_values"].items():
            values[name] = values.get(name) or cells.store(self.serde, value, made)
        changes = {key: cell for key, cell in made.items() if key not in self._state}
        changes[place.key()] = {
            "parent": parent.id,
            "values": values,
            "rest": cells.pack(self.serde, {**checkpoint, "channel_values": {}}),
            "metadata": cells.pack(self.serde, get_checkpoint_metadata(config, metadata)),
        }
        self.apply(changes)
        await self._saved_checkpoint(changes)
        return place.config()

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        place, changes = Place.of(config), Changes()
        for position, (channel, value) in enumerate(writes):
            index = WRITES_IDX_MAP.get(channel, position)
            if index < 0 or (task_id, index) not in self._writes[place]:
                write = [task_path, channel, cells.pack(self.serde, value)]
                changes[place.key(task_id, index)] = write
        self.apply(changes)
        await self._saved_writes(changes, task_id, [channel for channel, _ in writes])

    async def adelete_thread(self, thread_id: str) -> None:
        self._keep({place for place in self._places if place.thread != str(thread_id)})

    def has(self, id: str) -> bool:
        return any(place.id == id for place in self._places)

    def forget_history(self, thread: str) -> None:
        """Keep only what the thread's next run reads."""
        place, kept = self.newest(thread), set[Place]()
        if place is not None:
            metadata = cells.unpack(self.serde, self._state[place.key()]["metadata"])
            # A delta channel is rebuilt from the writes since its last snapshot.
            deltas = set(metadata.get("counters_since_delta_snapshot") or ())
            while place in self._places:
                kept.add(place)
                stored = self._state[place.key()]
                if not (deltas := deltas - stored["values"].keys()):
                    break
                place = place._replace(id=stored["parent"])
        self._keep(kept)

    async def _saved_checkpoint(self, changes: Changes) -> None:
        """For a subclass that makes changes durable."""

    async def _saved_writes(self, changes: Changes, task: str, channels: list[str]) -> None:
        """The same, for one task's writes."""

    def _keep(self, places: set[Place]) -> None:
        live = {place.key() for place in places}
        live |= {place.key(*write) for place in places for write in self._writes[place]}
        for place in places:
            for reference in self._state[place.key()]["values"].values():
                live.update(cells.chain(reference, self._state))
        ours = (key for key in self._state if key.startswith(cells.PREFIX))
        self.apply(dict.fromkeys(key for key in ours if key not in live))

    def _index(self, key: str, present: bool) -> None:
        if key.startswith(f"{cells.PREFIX}["):
            parts = json.loads(key.removeprefix(cells.PREFIX))
            place, write = Place(*parts[:3]), tuple(parts[3:])
            index: set[Any] = self._writes[place] if write else self._places
            (index.add if present else index.discard)(write or place)

    def _load(self, place: Place) -> CheckpointTuple:
        serde, stored = self.serde, self._state[place.key()]
        values = {
            name: cells.load(serde, ref, self._state) for name, ref in stored["values"].items()
        }
        writes: list[Any] = [(each, *self._state[place.key(*each)]) for each in self._writes[place]]
        writes.sort(key=lambda write: writes_sort_key(write[1], *write[0]))
        return CheckpointTuple(
            place.config(),
            cells.unpack(serde, stored["rest"]) | {"channel_values": values},
            cells.unpack(serde, stored["metadata"]),
            place._replace(id=stored["parent"]).config() if stored["parent"] else None,
            [(task, channel, cells.unpack(serde, data)) for (task, _), _, channel, data in writes],
        )
