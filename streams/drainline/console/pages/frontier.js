// A partition's input as a bar: from just before its frontier up to its newest record.

import { h } from "./dom.js";
import { number, some, sum } from "./parts.js";

const WIDTH = 400;
const LEAD = 40;
const KINDS = { done: "finished", gap: "gap: open, with later turns finished", tail: "open", unread: "unread", lost: "lost" };

const block = (kind, x, width) => h(`rect.${kind}`, { x, width, height: 10 });

export function legend() {
  const key = (kind) => h("svg.key", { viewBox: "0 0 10 10", "aria-hidden": "true" }, block(kind, 0, 10));
  return h("div.row.dim", Object.entries(KINDS).map(([kind, text]) => h("span", key(kind), text)));
}

export function bar({ frontier, input_end: end, unread, open, held, backlog, gaps, lost }) {
  if (frontier == null) return h("span.dim", "no frontier yet");
  const inGaps = sum(gaps, ([from, to]) => to - from);
  const read = end - unread;
  const place = (offset) => LEAD + ((offset - frontier) / (end - frontier)) * (WIDTH - LEAD);

  /** Even one offset among millions shows, and thousands of ranges make few shapes. */
  function blocks(kind, ranges) {
    const merged = [];
    for (const [from, to] of ranges.filter(([from, to]) => from < to && frontier < end)) {
      const left = Math.min(Math.floor(place(from)), WIDTH - 2);
      const right = Math.max(left + 2, Math.floor(place(to)));
      if (merged.at(-1)?.[1] >= left) merged.at(-1)[1] = right;
      else merged.push([left, right]);
    }
    return merged.map(([left, right]) => block(kind, left, right - left));
  }

  const label = `Finished below offset ${number(frontier)} of ${number(end)}, with ${some(gaps.length, "gap")}`;
  return h(
    "svg.bar",
    { viewBox: `0 0 ${WIDTH} 10`, preserveAspectRatio: "none", role: "img", "aria-label": label },
    block(end ? "done" : "unread", 0, WIDTH),
    blocks("unread", [[read, end]]),
    blocks("tail", [[read - (open + held + backlog - inGaps), read]]),
    blocks("gap", gaps),
    blocks("lost", lost),
    end > 0 && block("edge", frontier < end ? LEAD - 1.5 : WIDTH - 1.5, 1.5),
  );
}
