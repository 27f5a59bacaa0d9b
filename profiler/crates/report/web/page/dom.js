// Making elements and drawing surfaces. Names only ever become text nodes.

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @returns {T}
 */
export function find(selector, type) {
  const found = document.querySelector(selector);
  if (!(found instanceof type)) throw new Error(`the report lacks ${selector}`);
  return found;
}

/** @param {string} id */
export function byId(id) {
  return find(`#${id}`, HTMLElement);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function make(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/**
 * @param {Node | string} label
 * @param {string} className
 * @param {() => void} act
 */
export function button(label, className, act) {
  const made = make("button", className, label);
  made.addEventListener("click", act);
  return made;
}

/**
 * Replaces an element's children. The keyboard's focus goes to the button that has the same text.
 * @param {HTMLElement} parent
 * @param {(Node | string)[]} children
 */
export function refill(parent, children) {
  const focused = parent.contains(document.activeElement) ? document.activeElement : null;
  parent.replaceChildren(...children);
  if (!focused) return;
  const buttons = [...parent.querySelectorAll("button")];
  const heir = buttons.find((it) => it.textContent === focused.textContent);
  (heir ?? parent.closest("[tabindex]"))?.focus({ preventScroll: true });
}

/**
 * Selects its text too. Unlike the clipboard's newer interface, this works on any server.
 * @param {HTMLElement} element
 */
export function copy(element) {
  getSelection()?.selectAllChildren(element);
  document.execCommand("copy");
}

/**
 * Makes an element scroll through more than its one child, which draws only what is in view.
 * @param {HTMLElement} scroller
 * @param {number} height
 */
export function setScrollHeight(scroller, height) {
  scroller.style.setProperty("--visible", `${scroller.clientHeight}px`);
  scroller.style.setProperty("--rest", `${Math.max(0, height - scroller.clientHeight)}px`);
}

/** @param {string} name */
export function themeValue(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

/**
 * A cleared canvas, in CSS pixels.
 * @param {HTMLCanvasElement} canvas
 */
export function surface(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const context = canvas.getContext("2d");
  if (!context) throw new Error("this browser has no canvas");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "12px system-ui, sans-serif";
  context.textBaseline = "middle";
  return { context, width, height };
}
