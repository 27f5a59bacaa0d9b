// What every page has around its tables and its graph: the header, tabs, chips, search box and theme.

/** @import { Changes } from "./address.js" */
/** @import { Graph } from "./graph.js" */
/** @import { Section } from "./table.js" */

import { followAddress, go, NO_ZOOM, state } from "./address.js";
import { Palette } from "./colours.js";
import { memoized, page } from "./data.js";
import { button, byId, find, make, refill } from "./dom.js";
import { Search } from "./search.js";
import { shorterForms } from "./shorten.js";

const LONGEST_CHIP = 32;

/** @typedef {[label: string, changes: Changes]} Action */

const box = find("#search", HTMLInputElement);
const searchFor = memoized((/** @type {string} */ query) => (query ? new Search(query) : null));

export function currentSearch() {
  return searchFor(state.search);
}

/**
 * @param {string} id
 * @param {Action[]} tabs
 * @param {string} chosen Its label.
 */
export function showTabs(id, tabs, chosen) {
  const buttons = tabs.map(([label, changes]) => {
    const tab = button(label, "", () => go(changes));
    tab.ariaPressed = String(label === chosen);
    return tab;
  });
  refill(byId(id), buttons);
}

/**
 * @param {Action[]} filters Each with what takes it away.
 * @param {Graph | null} graph
 */
export function showChips(filters, graph) {
  const zoomed = graph?.zoomedName();
  /** @type {Action[]} */
  const all = zoomed ? [...filters, [`zoom: ${zoomed}`, NO_ZOOM]] : filters;
  const chips = all.map(([label, changes]) => {
    const forms = [...shorterForms(label)];
    const text = forms.find((it) => it.length <= LONGEST_CHIP) ?? forms.at(-1);
    const chip = button(`✕ ${text}`, "chip", () => {
      go(changes);
      byId(graph ? "flame" : "lanes").focus({ preventScroll: true });
    });
    chip.title = label;
    return chip;
  });
  refill(byId("chips"), chips);
}

/** @type {{ sections: Section[], order: string, row: string }} */
let inPanel = { sections: [], order: "", row: "" };

/**
 * The panel is left alone while it is right, and keeps its place while it has the same table.
 * @param {Section[]} sections
 */
export function showSections(sections) {
  const [panel, order, { row }] = [
    byId("table"),
    `${state.table} ${state.sort} ${state.search}`,
    state,
  ];
  if (sections === inPanel.sections && order === inPanel.order && row === inPanel.row) return;
  const top = order === inPanel.order ? panel.scrollTop : 0;
  refill(
    panel,
    sections.map((it) => it(currentSearch())),
  );
  [panel.scrollTop, inPanel] = [top, { sections, order, row }];
}

/** @param {string[]} groups */
export function showLegend(groups) {
  const palette = new Palette();
  const entries = groups.map((group) => {
    const swatch = make("span", "");
    swatch.style.background = palette.ofGroup(group);
    return make("li", "", swatch, group);
  });
  byId("legend").replaceChildren(...entries);
}

/** @param {string} text */
export function showNotice(text) {
  byId("notice").textContent = text;
  byId("notice").hidden = text === "";
}

/**
 * @param {Graph} graph
 * @param {() => void} show Draws everything that the state decides.
 */
export function start(graph, show) {
  const { title, facts, warnings } = page.header;
  document.title = `${title} hotwait`;
  byId("title").textContent = title;
  byId("facts").textContent = facts.join(" ");
  byId("warnings").append(...warnings.map((it) => make("li", "", `Warning: ${it}`)));

  const setTheme = (/** @type {boolean} */ isDark) => {
    document.documentElement.dataset.theme = isDark ? "dark" : "light";
    byId("theme").ariaPressed = String(isDark);
  };
  const darkScheme = matchMedia("(prefers-color-scheme: dark)");
  setTheme(darkScheme.matches);
  const switchTheme = (/** @type {boolean} */ isDark) => {
    setTheme(isDark);
    show();
  };
  darkScheme.onchange = () => switchTheme(darkScheme.matches);
  byId("theme").onclick = () => switchTheme(byId("theme").ariaPressed !== "true");

  box.oninput = () => go({ search: box.value }, "search");
  box.onkeydown = (event) => {
    if (event.key === "Enter" && !state.lanes) graph.goToMatch(event.shiftKey ? -1 : 1);
    if (event.key === "Escape") go({ search: "" });
  };
  addEventListener("keydown", (event) => {
    if (event.target === box || event.defaultPrevented) return;
    if (event.key === "Escape" && !state.lanes) graph.goUp();
    if (event.key !== "/") return;
    event.preventDefault();
    box.select();
    box.focus();
  });
  followAddress(() => {
    if (box.value !== state.search) box.value = state.search;
    show();
  });
}
