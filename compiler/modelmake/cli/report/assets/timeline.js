// The timeline: a row for each stage that ran, or with many of them, a lane for each that ran at once.

const MOST_ROWS = 40;
const MOST_IN_PATH = 12;

const lengthOf = (step) => step.end - step.start;

function lanes(steps) {
  const found = [];
  for (const step of steps) {
    const free = found.find((lane) => lane.at(-1).end <= step.start);
    if (free) free.push(step);
    else found.push([step]);
  }
  return found;
}

function ticks(seconds) {
  const small = [0.001, 0.01, 0.1, 1].flatMap((unit) => [unit, 2 * unit, 5 * unit]);
  const gaps = [...small, 10, 20, 30, 60, 120, 300, 600, 1200, 3600];
  const gap = gaps.find((g) => seconds / g <= 6) ?? 3600 * Math.ceil(seconds / 3600 / 6);
  return Array.from({ length: Math.ceil((seconds * 0.93) / gap) }, (_, index) => index * gap);
}

function bar(step, percent) {
  const starting = Math.max(0, lengthOf(step) - step.seconds);
  const title = [
    `${step.target.name}: ${step.kind}`,
    `${duration(step.seconds)}, after ${duration(starting)} for its worker to start`,
    step.reason,
  ].join("\n");
  const style = { left: percent(step.start), width: percent(lengthOf(step)) };
  return element(
    `div.bar.${step.status}.${step.critical ? "critical" : ""}`,
    { title, style, "data-target": step.target.name },
    element("div.starting", { style: { width: `${(100 * starting) / (lengthOf(step) || 1)}%` } }),
  );
}

function importBar(span, percent) {
  const style = { left: percent(span.start), width: percent(lengthOf(span)) };
  return element("div.bar.import", { style, title: `importing ${span.libraries}\n${duration(lengthOf(span))}` });
}

/** The seconds in which at least one of the spans lasted. They are in the order in which they started. */
function covered(spans) {
  let [seconds, reached] = [0, 0];
  for (const { start, end } of spans) {
    seconds += Math.max(0, end - Math.max(start, reached));
    reached = Math.max(reached, end);
  }
  return seconds;
}

function pathInWords(steps) {
  const longest = new Set([...steps].sort((a, b) => lengthOf(b) - lengthOf(a)).slice(0, MOST_IN_PATH));
  const words = (step) => [targetLink(step.target), ` ${step.kind} ${duration(lengthOf(step))}`];
  return element(
    "p.path",
    {},
    element("b", {}, steps.length > MOST_IN_PATH ? "The longest on the critical path" : "Critical path"),
    steps.filter((step) => longest.has(step)).map((step) => element("span", {}, words(step))),
  );
}

/** `steps` are in the order in which they started. */
function drawTimeline(build, steps, imports, isFiltered) {
  if (!steps.length) {
    const words = !build ? "No build has run in this checkout." : `No stage ran${isFiltered ? " for these targets" : ""}.`;
    fill(byId("timeline"), element("p.faint", {}, words));
    return;
  }
  const seconds = Math.max(build.seconds, largest(steps, (step) => step.end));
  const percent = (value) => `${(100 * value) / seconds}%`;
  const row = (label, held, time) => [
    element("div.label", {}, label),
    element("div.track", {}, held.map((step) => (step.target ? bar : importBar)(step, percent))),
    element("div.number.faint", {}, time),
  ];
  const named = (step) => (step.target ? [targetLink(step.target), ` ${step.kind}`] : `importing ${step.libraries}`);
  const alone = (step) => row(named(step), [step], duration(lengthOf(step)));
  const rows = steps.length <= MOST_ROWS
    ? [...imports, ...steps].sort((a, b) => a.start - b.start).map(alone)
    : [imports.map(alone), lanes(steps).map((lane, n) => row(`job ${n + 1}`, lane, counted(lane.length, "stage")))];
  const marks = ticks(seconds).map((at) => element("span", { style: { left: percent(at) } }, duration(at)));
  const critical = steps.filter((step) => step.critical);
  fill(
    byId("timeline"),
    element("div.chart", {}, element("div"), element("div.axis", {}, marks), element("div"), rows),
    critical.length > 0 && pathInWords(critical),
  );
}
