// The page's state is in its address, so that a reload keeps it, Back undoes a step, and a link shares it.

/** A field that is not there is empty. */
const BLANK = {
  view: "",
  lanes: "",
  table: "",
  sort: "",
  search: "",
  invert: "",
  idle: "",
  kernel: "",
  from: "",
  to: "",
  container: "",
  pid: "",
  comm: "",
  tid: "",
  focus: "",
  row: "",
  function: "",
  wait: "",
  zoom: "",
  leaves: "",
  waiter: "",
};

/** @typedef {typeof BLANK} State */
/** @typedef {Partial<State>} Changes */

export const NO_ZOOM = { zoom: "", leaves: "", waiter: "" };
export const state = { ...BLANK };

let render = () => {};
let lastGesture = "";

function readAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  for (const key of /** @type {(keyof State)[]} */ (Object.keys(BLANK))) {
    state[key] = fields.get(key) ?? "";
  }
  lastGesture = "";
  render();
}

/** @param {() => void} show Called now, and after every change. */
export function followAddress(show) {
  render = show;
  addEventListener("hashchange", readAddress);
  readAddress();
}

/**
 * @param {Changes} changes
 * @param {string} gesture Changes that follow each other with the same one, as in typing, are one step.
 */
export function go(changes, gesture = "") {
  const before = Object.values(state).join("\n");
  Object.assign(state, changes);
  if (Object.values(state).join("\n") === before) return;
  render();
  const address = `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value))}`;
  if (gesture && gesture === lastGesture) history.replaceState(null, "", address);
  else history.pushState(null, "", address);
  lastGesture = gesture;
}

/**
 * A field that is a list of numbers.
 * @param {string} field
 */
export function numbers(field) {
  return field ? field.split(".").map(Number) : [];
}
