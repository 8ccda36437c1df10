// Reads the account, and keeps the views in step with the search and the selection, which are in the address.

const MOST_NAMED = 80;
const MOST_TABLE_ROWS = 2000;
const MOST_FAILURES = 5;
const MOST_WARNINGS = 10;

const account = JSON.parse(byId("account").textContent);
const targets = new Map(account.targets.map((target) => [target.name, target]));
for (const target of targets.values()) {
  target.users = [];
  target.sources = target.sources.map((name) => targets.get(name));
  for (const source of target.sources) source.users.push(target);
  for (const action of target.actions) action.target = target;
  target.steps = target.actions.filter((action) => action.status !== "cached");
  target.seconds = total(target.steps, (step) => step.seconds);
  const { name, rule, status, state, reason, error, verdict, warnings, operators } = target;
  const words = [name, rule, status, state, reason, error, verdict, ...operators.map(([kind]) => kind)];
  target.words = [...words, ...warnings.map((text) => `warning: ${text}`)].join("\n").toLowerCase();
}
const all = [...targets.values()];
const withStatus = (status) => all.filter((target) => target.status === status);
const stepsOf = (some) => some.flatMap((target) => target.steps).sort((a, b) => a.start - b.start);

const COLUMNS = {
  target: { cell: targetLink, rank: (t) => t.name },
  status: {
    cell: (t) => [badge(t.status), t.state === "out of date" && element("div.faint", {}, "out of date now")],
    rank: (t) => STATUSES.indexOf(t.status),
  },
  why: { cell: (t) => t.reason, rank: (t) => t.reason ?? "" },
  time: { cell: (t) => t.seconds > 0 && duration(t.seconds), rank: (t) => -t.seconds, style: "number" },
  size: { cell: (t) => t.size !== null && bytes(t.size), rank: (t) => -t.size, style: "number" },
  verification: {
    cell: (t) => isCurrent(t) && [
      element(t.checked ? "span" : "span.unchecked", {}, t.verdict),
      t.warnings.length > 0 && element("div.unchecked", {}, counted(t.warnings.length, "warning")),
    ],
    rank: (t) => (t.verdict ? Number(t.checked) : 2),
  },
};
if (all.some((target) => target.measured)) {
  COLUMNS.metrics = { cell: (t) => isCurrent(t) && t.measured, rank: (t) => t.measured };
}

/** The facts of a target that did not finish are those of an earlier artifact. */
const isCurrent = (target) => !["failed", "skipped"].includes(target.status);

const view = { selected: null, status: null, order: "status", labels: null, mark: null };

function drawSummary() {
  const { build } = account;
  const failed = withStatus("failed");
  const ok = build && !build.error && all.every(isCurrent);
  document.title = `${account.name}: build report`;
  fill(byId("name"), account.name);
  const when = build ? `Last build: ${new Date(build.started * 1000).toLocaleString()}` : "No build yet";
  fill(byId("when"), `${when} · modelmake ${account.version}`);
  fill(byId("outcome"), !build ? "not built" : ok ? "passed" : "failed");
  byId("outcome").classList.add(!build ? "fresh" : ok ? "built" : "failed");

  const steps = stepsOf(all);
  const critical = steps.filter((step) => step.critical);
  const cached = all.flatMap((target) => target.actions).filter((action) => action.status === "cached");
  const figure = (id, title, value, ...note) =>
    element("section", { id }, element("div.faint", {}, title), element("strong", {}, value), note);
  const faint = (text) => element("div.faint", {}, text);
  const shares = STATUSES.filter((status) => withStatus(status).length).map((status) =>
    element(`div.${statusClass(status)}`, { title: status, style: { flexGrow: withStatus(status).length } }));
  fill(
    byId("figures"),
    figure("targets", "Targets", all.length.toLocaleString("en"), element("div.shares", {}, shares)),
    build && [
      figure("wall", "Build time", duration(build.seconds), faint(`${counted(steps.length, "stage")} ran`)),
      figure("critical", "Critical path", duration(total(critical, lengthOf)),
        faint(`${counted(critical.length, "stage")} in a row`)),
      account.imports.length > 0 && figure("imports", "Importing libraries", duration(covered(account.imports)),
        faint("while a stage waited for them")),
      figure("saved", "Time that the cache saved", duration(total(cached, (action) => action.seconds)),
        faint(`${counted(cached.length, "stage")} did not have to run`)),
    ],
  );
  const failure = (title, error) => element("section", {}, title, element("pre", {}, error));
  fill(
    byId("failures"),
    build?.error && failure(element("b", {}, "The build was stopped"), build.error),
    failed.slice(0, MOST_FAILURES).map((target) => failure([targetLink(target), " failed"], target.error)),
    failed.length > MOST_FAILURES && faint(`And ${failed.length - MOST_FAILURES} more, in the table below.`),
  );
  const { warnings } = account;
  fill(
    byId("warnings"),
    warnings.length > 0 &&
      element("section", {}, element("b", {}, counted(warnings.length, "warning")),
        warningList(warnings.slice(0, MOST_WARNINGS)),
        warnings.length > MOST_WARNINGS && faint('Search for "warning" to find the targets that have the rest.')),
  );
}

function drawTable(shown) {
  const { rank } = COLUMNS[view.order];
  const names = new Intl.Collator("en", { numeric: true });
  const compare = (a, b) => (typeof a === "string" ? names.compare(a, b) : a - b);
  const sorted = [...shown].sort((a, b) => compare(rank(a), rank(b)));
  const headings = Object.entries(COLUMNS).map(([name, { style = "" }]) =>
    element(`th.${style}`, {}, element("button", { "data-order": name, "aria-pressed": name === view.order }, name)));
  const rows = sorted.slice(0, MOST_TABLE_ROWS).map((target) =>
    element("tr", { "data-target": target.name },
      Object.values(COLUMNS).map(({ cell, style = "" }) => element(`td.${style}`, {}, cell(target)))));
  fill(
    byId("table"),
    element("table", {}, element("thead", {}, element("tr", {}, headings)), element("tbody", {}, rows)),
    shown.length > rows.length && element("p.faint", {}, `And ${shown.length - rows.length} more. Search for them.`),
  );
}

function matching() {
  const terms = byId("search").value.toLowerCase().split(/\s+/);
  const matches = (t) => terms.every((term) => t.words.includes(term));
  return all.filter((t) => (!view.status || t.status === view.status) && matches(t));
}

function redrawGraph() {
  const related = byId("focus").checked && view.selected && lineage(view.selected);
  const shown = related ? all.filter((target) => related.has(target)) : matching();
  byId("labels").checked = view.labels ?? shown.length <= MOST_NAMED;
  view.mark = drawGraph(shown, byId("labels").checked);
  view.mark(view.selected);
}

function redraw() {
  const shown = matching();
  fill(byId("count"), shown.length < all.length && `${shown.length} of ${counted(all.length, "target")}`);
  for (const chip of byId("statuses").children) {
    chip.setAttribute("aria-pressed", chip.dataset.status === view.status);
  }
  redrawGraph();
  drawTimeline(account.build, stepsOf(shown), account.imports, shown.length < all.length);
  drawVariants(account.families, new Set(shown.map((target) => target.name)));
  drawTable(shown);
  markSelected();
}

function markSelected() {
  view.mark(view.selected);
  for (const row of document.querySelectorAll("tbody tr")) {
    row.classList.toggle("selected", row.dataset.target === view.selected?.name);
  }
}

function saveAddress() {
  const state = { target: view.selected?.name, search: byId("search").value, status: view.status };
  history.replaceState(null, "", `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value))}`);
}

function loadAddress() {
  const state = new URLSearchParams(location.hash.slice(1));
  const notable = withStatus("failed")[0] ?? withStatus("built").at(-1) ?? all.at(-1);
  view.selected = targets.get(state.get("target")) ?? notable;
  view.status = state.get("status");
  byId("search").value = state.get("search") ?? "";
  redraw();
  drawDetails(view.selected);
}

document.addEventListener("click", (event) => {
  const { target, status, order } = event.target.closest("[data-target],[data-status],[data-order]")?.dataset ?? {};
  if (target) {
    view.selected = targets.get(target);
    if (byId("focus").checked) redrawGraph();
    markSelected();
    drawDetails(view.selected);
    // On a narrow screen the details are below the rest.
    if (getComputedStyle(byId("details")).position !== "sticky") byId("details").scrollIntoView();
  } else if (status || order) {
    if (status) view.status = status === view.status ? null : status;
    view.order = order ?? view.order;
    redraw();
  } else return;
  saveAddress();
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").focus();
  }
});
byId("search").addEventListener("input", () => {
  redraw();
  saveAddress();
});
byId("variants").addEventListener("change", redraw);
byId("focus").addEventListener("change", redrawGraph);
byId("labels").addEventListener("change", () => {
  view.labels = byId("labels").checked;
  redrawGraph();
});
byId("theme").addEventListener("click", () => {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
});
window.addEventListener("hashchange", loadAddress);
window.addEventListener("resize", redrawGraph);

fill(
  byId("statuses"),
  STATUSES.filter((status) => withStatus(status).length).map((status) =>
    element(`button.badge.${statusClass(status)}`, { "data-status": status }, `${withStatus(status).length} ${status}`)),
);
drawSummary();
loadAddress();
