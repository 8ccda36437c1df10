// The target graph. Each connected part is laid out from left to right, and the parts are packed together.

const NAMED = { height: 40, gapX: 40, gapY: 10, margin: 16, tallest: Infinity };
const DOTS = { height: 10, gapX: 5, gapY: 2, margin: 12, tallest: 24 };
const CELL = 4;
const MOST_NODES = 5000;
const LETTER_WIDTH = 7.3;
const MOST_LETTERS = 30;

/** `start` and all that can be reached from it through `next`. */
function reach(start, next) {
  const found = new Set([start]);
  for (const target of found) for (const other of next(target)) found.add(other);
  return found;
}

const lineage = (target) => new Set([...reach(target, (t) => t.sources), ...reach(target, (t) => t.users)]);

/** Each target comes after its sources, in `targets` and in each part. */
function connectedParts(targets) {
  const shown = new Set(targets);
  const partOf = new Map();
  const parts = [];
  for (const target of targets) {
    if (!partOf.has(target)) {
      parts.push([]);
      const neighbours = (t) => [...t.sources, ...t.users].filter((other) => shown.has(other));
      for (const member of reach(target, neighbours)) partOf.set(member, parts.at(-1));
    }
    partOf.get(target).push(target);
  }
  return parts;
}

/** Places each target one layer after its last source, and as near the height of its sources as is free. */
function layOut(part, size, widthOf) {
  const layers = [];
  const depths = new Map();
  for (const target of part) {
    depths.set(target, largest(target.sources, (source) => (depths.get(source) ?? -1) + 1));
    (layers[depths.get(target)] ??= []).push(target);
  }
  const places = new Map();
  const pitch = size.height + size.gapY;
  let [x, right] = [0, 0];
  for (const layer of layers) {
    const wanted = new Map(layer.map((target) => {
      const sources = target.sources.filter((source) => places.has(source));
      return [target, sources.length && total(sources, (source) => places.get(source).y) / sources.length];
    }));
    layer.sort((a, b) => wanted.get(a) - wanted.get(b));
    const width = largest(layer, widthOf);
    const isFolded = layer.length > size.tallest;
    let free = 0;
    layer.forEach((target, index) => {
      const y = isFolded ? (index % size.tallest) * pitch : Math.max(free, wanted.get(target));
      const column = isFolded ? Math.floor(index / size.tallest) : 0;
      places.set(target, { x: x + column * (width + size.gapY), y, width });
      free = y + pitch;
    });
    right = places.get(layer.at(-1)).x + width;
    x = right + size.gapX * (isFolded ? 6 : 1);
  }
  return { places, width: right, height: largest([...places.values()], (p) => p.y) + size.height };
}

/** Puts each part as high as there is room for it, and then as far to the left. */
function pack(layouts, size, room) {
  const skyline = new Array(Math.max(1, Math.floor((room + size.margin) / CELL))).fill(0);
  const places = new Map();
  let [width, height] = [0, 0];
  for (const layout of layouts) {
    const cells = Math.min(skyline.length, Math.ceil((layout.width + size.margin) / CELL));
    const tops = skyline.slice(cells - 1).map((_, cell) => Math.max(...skyline.slice(cell, cell + cells)));
    const y = Math.min(...tops);
    const cell = tops.indexOf(y);
    skyline.fill(y + layout.height + size.margin, cell, cell + cells);
    for (const [target, p] of layout.places) places.set(target, { ...p, x: p.x + cell * CELL, y: p.y + y });
    width = Math.max(width, cell * CELL + layout.width);
    height = Math.max(height, y + layout.height);
  }
  return { places, width, height };
}

function edge(from, to, size) {
  const [x1, y1, x2, y2] = [from.x + from.width, from.y + size.height / 2, to.x, to.y + size.height / 2];
  const bend = Math.max(x1, x2 - size.gapX);
  const middle = (bend + x2) / 2;
  // One that skips layers dips, so that it is not hidden behind the nodes between.
  if (y1 === y2 && bend > x1 + 1) {
    const dip = y1 + size.height / 2 + size.gapY / 2;
    const turn = x1 + size.gapX;
    const out = `C${(x1 + turn) / 2} ${y1} ${(x1 + turn) / 2} ${dip} ${turn} ${dip}`;
    return `M${x1} ${y1}${out}H${bend}C${middle} ${dip} ${middle} ${y2} ${x2} ${y2}`;
  }
  return `M${x1} ${y1}C${(x1 + x2) / 2} ${y1} ${(x1 + x2) / 2} ${y2} ${x2} ${y2}`;
}

// The end of a long name is kept, since the start is its project's folder.
const shortName = ({ name }) => (name.length > MOST_LETTERS ? `…${name.slice(1 - MOST_LETTERS)}` : name);
const caption = (target) => `${target.rule} · ${target.status}`;

function node(target, place, size) {
  const words = size === NAMED && [
    element("svg:text.name", { x: 11, y: 17 }, shortName(target)),
    element("svg:text.caption", { x: 11, y: 32 }, caption(target)),
  ];
  return element(
    `svg:g.node.${statusClass(target.status)}`,
    { transform: `translate(${place.x} ${place.y})`, "data-target": target.name },
    element("svg:title", {}, `${target.name}\n${caption(target)}`),
    element("svg:rect", { width: place.width, height: size.height, rx: words ? 7 : 2 }),
    words,
  );
}

/** Scrolls the graph to a node that is out of its sight, and leaves the page where it is. */
function reveal(drawn) {
  const [frame, box] = [byId("graph").getBoundingClientRect(), drawn.getBoundingClientRect()];
  const offset = (low, high) =>
    box[low] < frame[low] || box[high] > frame[high] ? box[low] - (frame[low] + frame[high]) / 2 : 0;
  byId("graph").scrollBy(offset("left", "right"), offset("top", "bottom"));
}

/** Draws `targets`, and returns a function that marks one of them and its lineage. */
function drawGraph(targets, named) {
  const size = named ? NAMED : DOTS;
  const letters = (target) => Math.max(shortName(target).length, caption(target).length * 0.8);
  const widthOf = (target) => (named ? Math.ceil(22 + LETTER_WIDTH * letters(target)) : size.height);
  const urgency = (part) => largest(part, (target) => STATUSES.length - STATUSES.indexOf(target.status));
  const parts = connectedParts(targets).sort((a, b) => urgency(b) - urgency(a));
  let left = MOST_NODES;
  const layouts = [];
  for (const part of parts) {
    if (left > 0) layouts.push(layOut(part.slice(0, left), size, widthOf));
    left -= part.length;
  }
  const { places, width, height } = pack(layouts, size, byId("graph").clientWidth - 8);
  const edges = [];
  for (const [target, place] of places) {
    for (const source of target.sources.filter((s) => places.has(s))) {
      edges.push([source, target, element("svg:path.edge", { d: edge(places.get(source), place, size) })]);
    }
  }
  const nodes = new Map([...places].map(([target, place]) => [target, node(target, place, size)]));
  const svg = fill(byId("graph").firstElementChild, edges.map((entry) => entry[2]), [...nodes.values()]);
  const [wide, high] = [width + 6, height + 6 + size.gapY];
  svg.setAttribute("viewBox", `-3 -3 ${wide} ${high}`);
  svg.setAttribute("class", named ? "named" : "dots");
  // It shrinks a little to fit, and beyond that it scrolls.
  Object.assign(svg.style, { maxWidth: `${wide}px`, minWidth: `${wide * 0.8}px` });
  fill(
    byId("graph-note"),
    !targets.length && "No targets.",
    !named && "Each square is a target, and what failed comes first. Point at one for its name, or search. ",
    targets.length > MOST_NODES && `Only ${counted(MOST_NODES, "target")} are drawn.`,
  );
  return (selected) => {
    const related = selected ? lineage(selected) : new Set();
    for (const [target, drawn] of nodes) drawn.classList.toggle("selected", target === selected);
    for (const [from, to, drawn] of edges) drawn.classList.toggle("related", related.has(from) && related.has(to));
    if (nodes.has(selected)) reveal(nodes.get(selected));
  };
}
