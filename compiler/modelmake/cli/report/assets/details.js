// All that is known of one target.

const MOST_LINKS = 24;
const FIRST_SECTIONS = ["metrics", "gates", "inputs", "outputs", "verification"];
const FOLDED_SECTIONS = ["sources", "tools"];

const block = (title, ...content) =>
  element("details", FOLDED_SECTIONS.includes(title) ? {} : { open: "" }, element("summary", {}, title), content);

const pairs = (entries) =>
  element("dl", {}, entries.map(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));

const warningList = (texts) => element("ul.warnings", {}, texts.map((text) => element("li", {}, text)));

function links(title, targets) {
  const more = targets.length > MOST_LINKS && element("span.faint", {}, `and ${targets.length - MOST_LINKS} more`);
  const shown = targets.slice(0, MOST_LINKS).map(targetLink);
  return targets.length > 0 && block(title, element("div.links", {}, shown, more));
}

function actionInWords({ status, seconds, reason, target }) {
  if (status === "cached") return element("span.faint", {}, `cached, saving ${duration(seconds)}`);
  const why = reason !== target.reason && element("div.faint", {}, reason);
  return [`${status === "ran" ? "ran in" : "failed after"} ${duration(seconds)}`, why];
}

function operatorChart(operators) {
  const rows = operators.map(([name, count]) => [
    element("span", { title: name }, name),
    element("div", {}, element("div.share", { style: { width: `${(100 * count) / operators[0][1]}%` } })),
    element("span.number", {}, count.toLocaleString("en")),
  ]);
  const nodes = counted(total(operators, ([, count]) => count), "node");
  return operators.length > 0 && block(`operators (${nodes})`, element("div.operators", {}, rows));
}

function drawDetails(target) {
  if (!target) {
    fill(byId("details"), element("p.faint", {}, "Select a target to see its artifact."));
    return;
  }
  const sections = Object.entries(target.sections);
  const first = sections.filter(([title]) => FIRST_SECTIONS.includes(title));
  const section = ([title, entries]) => block(title, pairs(entries));
  const summary = [
    ["why", target.reason],
    ["last change", target.lastChange],
    ["size", target.size !== null && bytes(target.size)],
    [target.folder, [target.state, target.staleBecause].filter(Boolean).join(": ")],
  ];
  const isEarlier = ["failed", "skipped"].includes(target.status) && sections.length > 0;
  fill(
    byId("details"),
    element("div.heading", {}, element("h2", {}, target.name), badge(target.status)),
    element("p.faint", {}, `${target.rule} at ${target.declared}`),
    target.error && element("pre", {}, target.error),
    pairs(summary.filter(([, value]) => value)),
    target.actions.length > 0 && block("stages", pairs(target.actions.map((a) => [a.kind, actionInWords(a)]))),
    links("made from", target.sources),
    links("used by", target.users),
    isEarlier && element("p.earlier", {}, "Below is the last good artifact, which is still in its folder."),
    target.warnings.length > 0 && block("warnings", warningList(target.warnings)),
    first.map(section),
    operatorChart(target.operators),
    sections.filter((entry) => !first.includes(entry)).map(section),
  ).scrollTop = 0;
}
