// The variants of each model: a plot of their quality against their size or their latency.

const MOST_PLOTS = 12;
const PLOT = { width: 440, height: 250, left: 56, right: 14, top: 12, bottom: 38 };
const LABEL_LINE = 12;
const LABEL_LETTER = 6.3;
const LONGEST_LABEL = 28;
const COSTS = { size: bytes, latency: (time) => `${Number(time.toPrecision(3))} ms` };

/** Round ticks from `low` or below to `high` or above, and the pixel of a value. */
function scale(low, high, from, to) {
  const span = high - low || Math.abs(high) / 50 || 1;
  const unit = 10 ** Math.floor(Math.log10(span / 4));
  const gap = [1, 2, 5, 10].map((times) => times * unit).find((each) => span / each <= 4);
  const margin = low === high ? 1 : 0;
  const [first, last] = [Math.floor(low / gap) - margin, Math.ceil(high / gap) + (high < 1 ? margin : 0)];
  const marks = Array.from({ length: last - first + 1 }, (_, n) => Number(((first + n) * gap).toPrecision(12)));
  return { marks, at: (value) => from + ((to - from) * (value / gap - first)) / (last - first || 1) };
}

/** Put each name beside its point, where it covers no other name and no point. */
function placeLabels(points) {
  const taken = points.map(({ x, y }) => ({ left: x - 5, right: x + 5, y }));
  for (const point of points) {
    point.label = point.name.length > LONGEST_LABEL ? `…${point.name.slice(1 - LONGEST_LABEL)}` : point.name;
    const width = point.label.length * LABEL_LETTER;
    const sides = [point.x + 8, point.x - 8 - width].filter((left) => left > PLOT.left && left + width < PLOT.width);
    const places = [0, 1, -1, 2, -2, 3, -3, 4, -4, 5, -5]
      .flatMap((row) => sides.map((left) => ({ left, right: left + width, y: point.y + row * LABEL_LINE })))
      .filter(({ y }) => y > 4 && y < PLOT.height - PLOT.bottom + 1);
    const apart = (a, b) => a.right < b.left || b.right < a.left || Math.abs(a.y - b.y) >= LABEL_LINE - 1;
    point.place = places.find((place) => taken.every((other) => apart(place, other)));
    if (point.place) taken.push(point.place);
  }
}

function plot({ name, metric, points: every }, cost) {
  const { width, height, left, right, top, bottom } = PLOT;
  const known = every.filter((point) => point[cost] !== null);
  const qualities = known.map((point) => point.quality);
  const reach = (point) => (cost === "latency" && point.spread?.[1]) || point[cost];
  const across = scale(0, largest(known, reach), left, width - right - 16);
  const up = scale(Math.min(...qualities), Math.max(...qualities), height - bottom - 8, top);
  const points = known.map((point) => ({ ...point, x: across.at(point[cost]), y: up.at(point.quality) }));
  placeLabels(points);
  const text = (x, y, anchor, words) => element("svg:text", { x, y, "text-anchor": anchor }, words);
  const line = (spec, x1, y1, x2, y2) => element(spec, { x1, y1, x2, y2 });
  const drawn = (point) =>
    element("svg:g.point", { "data-target": point.name },
      element("svg:title", {}, `${point.name}\n${metric} ${Number(point.quality.toPrecision(6))}\n${COSTS[cost](point[cost])}`),
      cost === "latency" && point.spread &&
        line("svg:line", across.at(point.spread[0]), point.y, across.at(point.spread[1]), point.y),
      point.place && point.place.y !== point.y &&
        line("svg:line.leader", point.x, point.y, point.place[point.place.left > point.x ? "left" : "right"], point.place.y),
      element("svg:circle", { cx: point.x, cy: point.y, r: 4.5 }),
      point.place && text(point.place.left, point.place.y + 4, "start", point.label));
  return element("figure", {},
    element("figcaption", {}, element("b", {}, name), element("span.faint", {}, ` ${metric}`)),
    element("svg:svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${metric} against ${cost}` },
      up.marks.map((value) => [
        line("svg:line.grid", left, up.at(value), width - right, up.at(value)),
        text(left - 6, up.at(value) + 4, "end", String(value)),
      ]),
      across.marks.map((value) => [
        line("svg:line.grid", across.at(value), top, across.at(value), height - bottom),
        text(across.at(value), height - bottom + 14, "middle", value ? COSTS[cost](value) : "0"),
      ]),
      text((left + width - right) / 2, height - 6, "middle", cost),
      points.map(drawn)));
}

function drawVariants(families, shown) {
  const wanted = families.filter(({ points }) => points.some((point) => shown.has(point.name)));
  const having = (cost) => wanted.filter(({ points }) => points.some((point) => point[cost] !== null));
  const [bySize, byLatency] = document.getElementsByName("cost");
  byLatency.disabled = having("latency").length === 0;
  bySize.checked ||= byLatency.disabled;
  const cost = bySize.checked ? "size" : "latency";
  const more = having(cost).length - MOST_PLOTS;
  byId("variants").hidden = wanted.length === 0;
  fill(
    byId("plots"),
    having(cost).slice(0, MOST_PLOTS).map((family) => plot(family, cost)),
    more > 0 && element("p.faint", {}, `And ${more} more. Search for them.`),
  );
}
