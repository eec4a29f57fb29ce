// Elements are built from text nodes only, so nothing that an agent wrote is ever markup.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/**
 * @template {HTMLElement} Kind
 * @param {string} selector
 * @param {new () => Kind} kind
 */
export function find(selector, kind) {
  const found = document.querySelector(selector);
  if (!(found instanceof kind)) throw new Error(`the page has no ${selector}`);
  return found;
}

/** @type {WeakMap<Element, Map<string, Element>>} */
const drawn = new WeakMap();

/**
 * Makes `parent` show `items`. One that hasn't changed keeps its element, and so its focus and a click under way.
 * @template Item
 * @param {Element} parent
 * @param {Item[]} items
 * @param {(item: Item) => Element} draw
 */
export function reconcile(parent, items, draw) {
  const before = drawn.get(parent);
  const now = new Map(items.map((item) => JSON.stringify(item)).map((key, at) => [key, before?.get(key) ?? draw(items[at])]));
  const kept = new Set(now.values());
  for (const child of [...parent.children]) if (!kept.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of kept) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
  drawn.set(parent, now);
}

/** @param {string} diff */
export function diffLines(diff) {
  /** @type {Record<string, string>} */
  const tones = { "+": "good", "-": "bad", "@": "quiet" };
  return diff.split("\n").map((line) => element("span", { className: tones[line[0]] ?? "" }, `${line}\n`));
}

let toastTimer = 0;

/** @param {string} text */
export function toast(text) {
  const box = Object.assign(find("#toast", HTMLElement), { textContent: text, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (box.hidden = true), 6000);
}

/**
 * @param {string} question
 * @returns {Promise<boolean>}
 */
export function confirmed(question) {
  const dialog = Object.assign(find("#question", HTMLDialogElement), { returnValue: "" });
  find("#question-text", HTMLElement).textContent = question;
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true }));
}
