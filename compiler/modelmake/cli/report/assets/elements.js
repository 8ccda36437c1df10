// Makes elements and words. Text enters the page only as text nodes and attribute values, never as markup.
"use strict";

const STATUSES = ["failed", "skipped", "built", "restored", "fresh", "not asked for"];

const byId = (id) => document.getElementById(id);

/** An element from "tag.class.class", with attributes. Children that are null or false are left out. */
function element(spec, attributes = {}, ...children) {
  const [tag, ...classes] = spec.split(".");
  const made = tag.startsWith("svg:")
    ? document.createElementNS(document.querySelector("svg").namespaceURI, tag.slice(4))
    : document.createElement(tag);
  made.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    // The page's policy refuses a style attribute, but not properties that are set one by one.
    if (name === "style") Object.assign(made.style, value);
    else made.setAttribute(name, value);
  }
  return fill(made, children);
}

function fill(parent, ...children) {
  parent.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) parent.append(child);
  return parent;
}

const statusClass = (status) => status.replaceAll(" ", "-");
const badge = (status) => element(`span.badge.${statusClass(status)}`, {}, status);

/** The page selects a target when anything with `data-target` is clicked. */
const targetLink = (target) =>
  element(`button.link.${statusClass(target.status)}`, { "data-target": target.name }, target.name);

const total = (items, value) => items.reduce((sum, item) => sum + value(item), 0);
const largest = (items, value) => items.reduce((most, item) => Math.max(most, value(item)), 0);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function duration(seconds) {
  if (Number.isInteger(seconds) && seconds < 60) return `${seconds} s`;
  if (seconds < 0.9995) return `${Math.max(1, Math.round(seconds * 1000))} ms`;
  if (seconds < 59.95) return `${seconds.toFixed(1)} s`;
  const whole = Math.round(seconds);
  const minutes = Math.floor(whole / 60);
  return minutes < 60 ? `${minutes} min ${whole % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

function bytes(count) {
  const power = Math.min(3, Math.floor(Math.log10(Math.max(count, 1)) / 3));
  return power ? `${(count / 1000 ** power).toFixed(1)} ${["kB", "MB", "GB"][power - 1]}` : `${count} B`;
}
