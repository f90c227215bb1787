import { get } from "./api.js";
import { h } from "./dom.js";
import { ago, route, sessionLink, standing, table, title } from "./parts.js";

const LISTED = 100;
const SCOPES = ["session", "worker", "version", "partition"];
const OUTCOMES = ["completed", "failed", "aborted", "cancelled", "expired", "rejected", "waiting", "ending", "needs_reconciliation"];

export async function turns(query) {
  const scope = Object.fromEntries(SCOPES.filter((name) => name in query).map((name) => [name, query[name]]));
  const show = query.show ?? "all";
  const filter = show === "all" ? {} : show === "open" ? { open: true } : { outcome: show };
  const found = await get("turns", { ...scope, ...filter, limit: LISTED });
  const ended = found.filter((turn) => turn.finished_at != null).reverse();
  const rows = [...found.filter((turn) => turn.finished_at == null), ...ended].map((turn) => [
    `${turn.partition}:${turn.offset}`,
    turn.session ? sessionLink(turn.session) : "",
    [turn.turn_id, turn.parent && h("div.dim", "called from ", sessionLink(turn.parent.session))],
    standing(turn),
    turn.attempt,
    turn.worker,
    turn.version,
    ago(turn.finished_at ?? turn.admitted_at),
    turn.error?.slice(0, 300),
  ]);
  const link = (name) => h("a", { href: route("turns", { ...scope, show: name }), "aria-current": name === show && "true" }, name.replace("_", " "));
  return [
    title(["Turns", Object.entries(scope).map(([name, value]) => ` of ${name} ${value}`)]),
    h(
      "section",
      h("nav.row", { "aria-label": "Filter" }, ["all", "open", ...OUTCOMES].map(link)),
      table(["Session", "Turn", "Status", "Attempt", "Worker", "Version", "When", "Error"], rows, "No turn matches."),
      rows.length === LISTED && h("p.dim", `The first ${LISTED}: open turns, then the latest to finish. `, h("code", "drainline turns"), " lists all."),
    ),
  ];
}
