"""A research agent with three sub-agents. It can be steered, and writes a daily digest.

    drainline dev research:pool
    drainline send research ada '"What do we know about heat pumps?"'
    drainline send research ada '"Only in old houses, please."' --wait    # joins the first's run
    python research.py ada                                               # a digest each morning

It reads the Markdown files under LIBRARY, by default the current folder.
"""

import os
import sys
from pathlib import Path

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel

from drainline import Pool, SyncClient, Turn
from drainline.pydantic_ai import add_agent, child_tool, run_agent

# Any OpenAI-compatible endpoint will do. The client reads OPENAI_BASE_URL and OPENAI_API_KEY.
MODEL = OpenAIChatModel(os.environ.get("MODEL", "gpt-4o-mini"))
LIBRARY = Path(os.environ.get("LIBRARY", "."))
MOST_LINES = 30

pool = Pool(os.environ.get("POOL", "research"))


def search(phrase: str) -> list[str]:
    """Find the lines of the library that have a phrase, each with its file."""
    return [
        f"{path.relative_to(LIBRARY)}: {line[:500]}"
        for path in sorted(LIBRARY.rglob("*.md"))
        for line in path.read_text(errors="replace").splitlines()
        if phrase.lower() in line.lower()
    ][:MOST_LINES]


# Each sub-agent is a named handler. Its turns run on any worker, while the lead's is parked.
scout = Agent(MODEL, instructions="Search the library. Report facts with files.", tools=[search])
critic = Agent(MODEL, instructions="Search for what contradicts these claims.", tools=[search])
writer = Agent(MODEL, instructions="Write these notes up, in the style of your earlier reports.")
add_agent(pool, scout, name="scout")
add_agent(pool, critic, name="critic")
add_agent(pool, writer, name="writer")

lead = Agent(
    MODEL,
    instructions="Send a scout for each part of the question, all at once. Have the critic check "
    "what they find, and the writer make a report of what stands. Answer with that report.",
    tools=[
        child_tool("scout", description="Finds facts on one narrow question.", timeout="10m"),
        child_tool("critic", description="Checks claims against the library.", timeout="10m"),
        # The others begin afresh each time. Each reader has one writer, who remembers.
        child_tool(
            "writer",
            description="Makes a report of notes.",
            session=lambda turn: f"{turn.session}/writer",
        ),
    ],
)
# What the reader sends during a run reaches the lead before its next call of the model.
add_agent(pool, lead, steer=True)


@pool.handler(name="digest")
async def digest(turn: Turn) -> str:
    """It runs in the reader's session, so the lead knows what was asked and what it reported."""
    today = await turn.now()
    prompt = f"It is {today:%d %B %Y}. Look into my questions again, and report only what is new."
    return (await run_agent(turn, lead, prompt)).output


def subscribe(session: str, cron: str = "0 8 * * *", tz: str = "UTC") -> None:
    with SyncClient(pool) as client:
        client.schedule(session, "digest", None, cron=cron, tz=tz, handler="digest")


if __name__ == "__main__":
    if not 2 <= len(sys.argv) <= 4:
        sys.exit("Usage: python research.py SESSION [CRON [ZONE]]")
    subscribe(*sys.argv[1:])
