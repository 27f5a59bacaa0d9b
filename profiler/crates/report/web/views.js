// The report's lower panel: a view's flame graph, or the lanes.

/** @import { View } from "./data.d.ts" */
/** @import { ViewStacks } from "./model/stacks.js" */
/** @import { Changes } from "./page/address.js" */
/** @import { Frame } from "./page/call_tree.js" */
/** @import { Action } from "./page/chrome.js" */
/** @import { Subject } from "./page/graph.js" */
/** @import { Shown } from "./shown.js" */

import { report } from "./model/recording.js";
import { WAIT_VIEWS, withoutKernelWaits } from "./model/stacks.js";
import { go, NO_ZOOM, numbers, state } from "./page/address.js";
import { pathOf } from "./page/call_tree.js";
import { currentSearch, showLegend, showNotice, showTabs } from "./page/chrome.js";
import { frameGroups } from "./page/colours.js";
import { memoized } from "./page/data.js";
import { byId } from "./page/dom.js";
import { amount, share, withMargin } from "./page/format.js";
import { Graph } from "./page/graph.js";
import { functionName, isKernel, isLabel, isWait, names, plainName } from "./page/names.js";
import { stacksOf, timesOf } from "./shown.js";
import { chosenWait } from "./tables/wait.js";
import { STATES } from "./time/lane_bars.js";
import { Lanes } from "./time/lanes.js";

/** @type {Record<string, string>} */
const SHORT_TITLES = { wall: "Wall", wakers: "Wakers", causes: "Causes", tasks: "Tasks" };

export const graph = new Graph();
/** @type {Lanes | undefined} */
let lanes;

/** @param {View} view */
function canAskWho(view) {
  return report.hasWaits && ["off-cpu", "wall"].includes(view.name);
}

/**
 * A chain of several threads' stacks is too tall with their kernel frames.
 * @param {View} view
 */
function canFold(view) {
  return report.hasWaits && view.name === "causes";
}

/** @param {{ zoom: string, leaves: string }} zoomed */
function whoWokeIt({ zoom, leaves }) {
  return { view: "wakers", invert: "", zoom, leaves: "", waiter: leaves || state.waiter };
}

/** As much of the zoom as is the same with and without the kernel's frames and the causes. */
function zoomInProgram() {
  const path = numbers(state.zoom);
  const end = path.findIndex(
    (name) =>
      isKernel[name] || (isLabel[name] && /^\[(wait:|runnable|throttled)/.test(plainName(name))),
  );
  return { ...NO_ZOOM, zoom: path.slice(0, end < 0 ? path.length : end).join(".") };
}

/**
 * @param {Shown} shown
 * @param {View} next
 * @returns {Changes}
 */
function toView({ view, row }, next) {
  const keepsRow = (row?.table.rowViews ?? WAIT_VIEWS).includes(next.name);
  const zoom = canFold(view) === canFold(next) ? {} : zoomInProgram();
  return { view: next.name, lanes: "", ...zoom, ...(keepsRow ? {} : { row: "" }) };
}

/**
 * Whether the table of functions counts it. That leaves out a wait's kernel frames, and a woken thread's.
 * @param {Frame} frame
 * @param {View} view
 * @param {boolean} isInverted
 */
function isFunction(frame, view, isInverted) {
  if (
    !frame.caller ||
    isLabel[frame.name] ||
    (isKernel[frame.name] && WAIT_VIEWS.includes(view.name))
  )
    return false;
  return view.name !== "wakers" || pathOf(frame).includes(report.separator) !== isInverted;
}

/** @type {(stacks: ViewStacks, isInverted: boolean, showsKernel: boolean) => Subject} */
const subjectOf = memoized((stacks, isInverted, showsKernel) => {
  const { view } = stacks;
  const leadsOn = view.name === "causes" ? ["waited for", "held up"] : ["woken by", "woke"];
  /** @type {WeakMap<Frame, string>} */
  const known = new WeakMap();
  const figures = (/** @type {Frame} */ frame) => {
    // The first frames name processes and threads, whose totals are known apart from their stacks.
    const isTotal = frame.depth <= Number(!isInverted) && !(isInverted ? state.zoom : state.leaves);
    const weight =
      WAIT_VIEWS.includes(view.name) && !report.isFolded
        ? withMargin(frame.weight, stacks.margin(frame.stacks, isTotal))
        : amount(frame.weight, view, report.isFolded);
    return `${weight}, ${share(frame.weight, stacks.total)}`;
  };
  return {
    stacks: showsKernel ? stacks : withoutKernelWaits(stacks),
    view: view.name,
    figures(frame) {
      if (!known.has(frame)) known.set(frame, figures(frame));
      return known.get(frame) ?? "";
    },
    label: ({ name }) =>
      name === report.separator
        ? leadsOn[Number(isInverted)]
        : plainName(name) + (names.isIdle[name] ? " idle" : ""),
    colour: (frame, palette) => palette.ofName(frame.name),
    landmark: view.name === "wakers" ? report.separator : undefined,
    intercept(frame) {
      if (!canAskWho(view) || !isWait(frame.name)) return false;
      go(whoWokeIt({ ...state, [isInverted ? "leaves" : "zoom"]: pathOf(frame).join(".") }));
      return true;
    },
    moved(frame) {
      byId("open").hidden = !isFunction(frame, view, isInverted);
      byId("open").onclick = () =>
        go({ function: functionName(frame.name), table: "function", sort: "", view: view.name });
    },
  };
});

/** @param {Shown} shown */
function showFlameGraph({ selection, view, showsIdle }) {
  const [showsKernel, search] = [!canFold(view) || state.kernel !== "", currentSearch()];
  Object.assign(byId("kernel"), { hidden: !canFold(view), ariaPressed: String(showsKernel) });
  byId("wakers").hidden = !canAskWho(view);
  showLegend(frameGroups);
  showNotice(view.partial ?? "");
  graph.show(
    subjectOf(stacksOf(selection, view, showsIdle), state.invert !== "", showsKernel),
    search,
  );
  if (!showsKernel && search?.names.some((matches, name) => matches && isKernel[name])) {
    byId("matched").append(", without the waits' kernel frames");
  }
  if (graph.isEmpty()) showNotice(whyEmpty(view, showsIdle));
}

/**
 * @param {View} view
 * @param {boolean} showsIdle
 */
function whyEmpty(view, showsIdle) {
  const hidden =
    WAIT_VIEWS.includes(view.name) && report.hasWaits && !showsIdle
      ? " Idle waits are hidden."
      : "";
  if (graph.zoomedName() === null) return `None: the selection has nothing in this view.${hidden}`;
  const why =
    view.name === "wakers"
      ? "nothing woke this frame, as it was not blocked"
      : "this view has no such frame";
  return `None: ${why} in the selection.${hidden} Escape goes up one level.`;
}

/** @param {Shown} shown */
function showLanes({ selection, overAllTime }) {
  showLegend(STATES);
  showNotice("");
  byId("matched").textContent = "";
  lanes ??= new Lanes(selection, timesOf(overAllTime));
  lanes.show(selection, timesOf(overAllTime), chosenWait(selection));
}

/**
 * Gives whether that is the lanes.
 * @param {Shown} shown
 */
export function showView(shown) {
  const titleOf = (/** @type {View} */ it) => SHORT_TITLES[it.name] ?? it.title;
  const showsLanes = state.lanes !== "" && !report.isFolded;
  /** @type {Action[]} */
  const tabs = report.views.map((it) => [titleOf(it), toView(shown, it)]);
  if (!report.isFolded) tabs.push(["Lanes", { lanes: "1" }]);
  showTabs("view-tabs", tabs, showsLanes ? "Lanes" : titleOf(shown.view));
  byId("graph").classList.toggle("shows-lanes", showsLanes);
  Object.assign(byId("idle"), { hidden: !report.hasWaits, ariaPressed: String(shown.showsIdle) });
  byId("idle").onclick = () => go({ idle: shown.showsIdle ? "hide" : "show" });
  (showsLanes ? showLanes : showFlameGraph)(shown);
  return showsLanes;
}

byId("kernel").onclick = () => go({ kernel: state.kernel ? "" : "1", ...zoomInProgram() });
byId("wakers").onclick = () => go(whoWokeIt(state));
