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
function drawTimeline(build, steps, isFiltered) {
  if (!steps.length) {
    const words = !build ? "No build has run in this checkout." : `No stage ran${isFiltered ? " for these targets" : ""}.`;
    fill(byId("timeline"), element("p.faint", {}, words));
    return;
  }
  const seconds = Math.max(build.seconds, largest(steps, (step) => step.end));
  const percent = (value) => `${(100 * value) / seconds}%`;
  const row = (label, held, time) => [
    element("div.label", {}, label),
    element("div.track", {}, held.map((step) => bar(step, percent))),
    element("div.number.faint", {}, time),
  ];
  const rows = steps.length <= MOST_ROWS
    ? steps.map((step) => row([targetLink(step.target), ` ${step.kind}`], [step], duration(lengthOf(step))))
    : lanes(steps).map((lane, index) => row(`job ${index + 1}`, lane, counted(lane.length, "stage")));
  const marks = ticks(seconds).map((at) => element("span", { style: { left: percent(at) } }, duration(at)));
  const critical = steps.filter((step) => step.critical);
  fill(
    byId("timeline"),
    element("div.chart", {}, element("div"), element("div.axis", {}, marks), element("div"), rows),
    critical.length > 0 && pathInWords(critical),
  );
}
