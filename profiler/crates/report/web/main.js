// What is selected, and the controls that change it.

/** @import { TableName, View } from "./data.d.ts" */
/** @import { Scope } from "./tables.js" */
/** @import { Frame } from "./tree.js" */

import { Palette } from "./colours.js";
import { button, find, make } from "./dom.js";
import { Flame } from "./flame.js";
import { Margins } from "./margin.js";
import { MEASURED_TABLES, measuredTableNames, partialNotes } from "./measured.js";
import {
  data,
  formatTime,
  frameText,
  hasWaits,
  IDLE,
  IDLE_CAUSE,
  isInView,
  isWait,
  rowCount,
  share,
  WAIT_VIEWS,
  weightsIn,
} from "./model.js";
import { showTable, TABLES } from "./tables.js";
import { Timeline } from "./timeline.js";
import { pathOf, Tree } from "./tree.js";

/** @type {Record<View, string>} */
const VIEW_TITLES = {
  ...Object.fromEntries(data.measured.map((it) => [it.view, it.title])),
  cpu: "On the CPU",
  "off-cpu": "Off the CPU",
  wall: "Wall",
  wakers: "Wakers",
  causes: "Causes",
};
/** @type {TableName[]} */
const tableNames = data.isFolded
  ? ["functions"]
  : hasWaits
    ? ["functions", "stalls", "locks", "processes", "containers", ...measuredTableNames]
    : ["functions", "processes", "containers", ...measuredTableNames];

const state = {
  view: data.firstView,
  table: tableNames.find((name) => name === data.firstTable) ?? "functions",
  isInverted: false,
  showsIdle: data.showsIdle,
  /** @type {number[]} */
  zoom: [],
  /** @type {(Scope & { rows: Uint8Array }) | null} */
  scope: null,
};

/** @param {string} id */
const byId = (id) => find(`#${id}`, HTMLElement);
const search = find("#search", HTMLInputElement);
const timeline = new Timeline(() => update({}));
const flame = new Flame(selectedTree(), choose);
const viewButtons = data.views.map((view) => button(VIEW_TITLES[view], "", () => update({ view })));
const tableButtons = tableNames.map((table) =>
  button(table[0].toUpperCase() + table.slice(1), "", () => {
    state.table = table;
    updateTable();
  }),
);

/** @param {number} row */
function isInScope(row) {
  return state.scope?.rows[row] !== 0;
}

function selectedTree() {
  const { view, scope, showsIdle } = state;
  const weights = weightsIn(timeline.range());
  const rows = [];
  for (let row = 0; row < rowCount; row++) {
    const isHidden = [IDLE, IDLE_CAUSE].includes(data.rows.state[row]) && !showsIdle;
    if (weights[row] > 0 && !isHidden && isInView(row, view) && isInScope(row)) rows.push(row);
  }
  const margins = new Margins(weights, timeline.range());
  const hasWholeSites = showsIdle && !scope && !data.splitsSites;
  return new Tree(rows, weights, view, state.isInverted, margins, hasWholeSites);
}

/** @param {Partial<typeof state>} changes */
function update(changes) {
  Object.assign(state, changes);
  const tree = selectedTree();
  flame.show(tree, tree.follow(state.zoom));
  if (!data.isFolded) timeline.show(isInScope);
  updateControls();
  updateSearch();
}

function updateControls() {
  viewButtons.forEach((it, index) => {
    it.ariaPressed = String(data.views[index] === state.view);
  });
  const [partial] = partialNotes(data.measured.find((it) => it.view === state.view)?.partial);
  byId("partial").textContent = partial ?? "";
  byId("partial").hidden = !partial;
  byId("invert").ariaPressed = String(state.isInverted);
  byId("idle").ariaPressed = String(state.showsIdle);
  const isOfWaits = hasWaits && WAIT_VIEWS.includes(state.view);
  byId("idle").hidden = !isOfWaits;
  byId("wakers").hidden = !isOfWaits || ["wakers", "causes"].includes(state.view);
  /** @type {(label: string, clear: () => void) => HTMLElement} */
  const chip = (label, clear) =>
    button(`✕ ${label}`, "chip", () => {
      clear();
      flame.scroller.focus();
    });
  const chips = [
    timeline.ends &&
      chip(timeline.range().map(formatTime).join(" to "), () => timeline.selectAll()),
    state.scope && chip(state.scope.label, () => update({ scope: null })),
    flame.zoomed.caller && chip("zoom", () => choose(flame.tree.root)),
  ];
  byId("chips").replaceChildren(...chips.filter((it) => it !== null));
}

function updateSearch() {
  const { tree } = flame;
  const matches = search.value ? namesMatching(search.value) : null;
  flame.matches = matches;
  flame.draw();
  const rows = matches ? tree.root.rows.filter((row) => tree.rowMatches(row, matches)) : [];
  const matched = rows.reduce((sum, row) => sum + tree.weights[row], 0);
  byId("matched").textContent = matches ? `${share(matched, tree.root.weight)} match` : "";
  updateTable();
}

function updateTable() {
  tableButtons.forEach((it, index) => {
    it.ariaPressed = String(tableNames[index] === state.table);
  });
  const { tree, matches } = flame;
  const selection = {
    tree,
    matches,
    showsIdle: state.showsIdle,
    isWhole: !timeline.ends,
    showStacks,
  };
  const table = { ...TABLES, ...MEASURED_TABLES }[state.table](selection);
  showTable(table, find("#table", HTMLTableElement), byId("notes"));
}

/**
 * Those that hold the text, and those that it matches if it is a regular expression.
 * @param {string} text
 */
function namesMatching(text) {
  let pattern = /(?!)/;
  try {
    pattern = new RegExp(text, text === text.toLowerCase() ? "i" : "");
  } catch {
    // As `operator(` is not.
  }
  return Uint8Array.from(data.names, ([plain], name) =>
    Number(frameText(name).includes(text) || pattern.test(plain) || pattern.test(frameText(name))),
  );
}

/** @param {Frame} frame */
function choose(frame) {
  const hasTails = ["wakers", "causes"].includes(state.view);
  if (hasWaits && !hasTails && isWait(frame.name)) return showWakers(frame);
  state.zoom = pathOf(frame);
  flame.show(flame.tree, frame);
  updateControls();
}

/** @param {Frame} frame */
function showWakers(frame) {
  if (!state.isInverted) {
    update({ view: "wakers", zoom: pathOf(frame) });
    return revealWaker();
  }
  // Read from the other end, the same names lead nowhere among wakers.
  const rows = new Set(frame.rows);
  showStacks(
    { label: frame.caller ? frameText(frame.name) : "all", has: (row) => rows.has(row) },
    "wakers",
  );
}

function revealWaker() {
  /** @type {Frame | null} */
  let frame = flame.zoomed;
  while (frame && !isWait(frame.name)) frame = flame.tree.heaviestCallee(frame);
  flame.reveal(frame ?? flame.zoomed);
  flame.scroller.focus({ preventScroll: true });
}

/**
 * @param {Scope} scope
 * @param {View} [view]
 */
function showStacks(scope, view) {
  const rows = Uint8Array.from({ length: rowCount }, (_, row) => Number(scope.has(row)));
  const isInverted = state.isInverted && view !== "wakers";
  update({ scope: { ...scope, rows }, view: view ?? state.view, zoom: [], isInverted });
  // Such as a process that never ran, or that was only ever idle.
  if (flame.tree.root.weight === 0 && hasWaits) update({ view: view ?? "wall", showsIdle: true });
  if (view === "wakers" || view === "causes") revealWaker();
  flame.scroller.focus({ preventScroll: true });
  byId("stacks").scrollIntoView({ block: "nearest" });
}

/** @param {boolean} isDark */
function setTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  byId("theme").ariaPressed = String(isDark);
  flame.palette = new Palette();
  const entries = flame.palette.legend().map(([group, colour]) => {
    const swatch = make("span", "");
    swatch.style.background = colour;
    return make("li", "", swatch, group);
  });
  byId("legend").replaceChildren(...entries);
  flame.draw();
  timeline.draw();
}

document.title = `${data.title} hotwait`;
byId("title").textContent = data.title;
byId("quality").textContent = data.quality.join(" ");
byId("warnings").append(...data.warnings.map((it) => make("li", "", `Warning: ${it}`)));
byId("time").hidden = data.isFolded;
byId("views").append(...viewButtons);
byId("tables").append(...tableButtons);
byId("invert").onclick = () => update({ isInverted: !state.isInverted, zoom: [] });
byId("idle").onclick = () => update({ showsIdle: !state.showsIdle });
byId("wakers").onclick = () => showWakers(flame.zoomed);
byId("theme").onclick = () => setTheme(document.documentElement.dataset.theme !== "dark");
search.oninput = updateSearch;
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === search) return;
  event.preventDefault();
  search.focus();
});
const darkScheme = matchMedia("(prefers-color-scheme: dark)");
darkScheme.onchange = () => setTheme(darkScheme.matches);
setTheme(darkScheme.matches);
update({});
