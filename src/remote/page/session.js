// One session: its conversation, its requests, and a box to answer it in.

import { diffLines, element, reconcile } from "./dom.js";
import { act, ask, describe } from "./server.js";

/**
 * @typedef {{ id: string, action: string, preview: string }} Request
 * @typedef {{ position: number, isOwn: boolean, event: string, data: Record<string, string> }} Entry
 * @typedef {{ title: string | null, state: string, detail: string | null, error: import("./server.js").Problem | null }} Facts
 * @typedef {{ session: Facts, isBusy: boolean, usage: string, requests: Request[], entries: Entry[] }} Page
 */

const MOST_ENTRIES = 1000;
/** @type {Record<string, string>} */
const TONES = { done: "good", completed: "good", running: "good", failed: "bad", cancelled: "quiet", idle: "quiet" };

/**
 * @param {Request} request
 * @param {() => void} refresh
 */
function drawRequest({ id, action, preview }, refresh) {
  const reason = element("input", { placeholder: "What should it do instead?", ariaLabel: "Reason" });
  /** @type {(label: string, answer: () => object, className?: string) => HTMLElement} */
  const button = (label, answer, className = "") =>
    element("button", { className, onclick: () => act({ question: null, action: { answer: [id, answer()] } }).then(refresh) }, label);
  const choices = [
    button("Approve", () => ({ allow: "once" }), "primary"),
    button("For the session", () => ({ allow: "session" })),
    reason,
    button("Deny", () => ({ deny: reason.value.trim() || null }), "danger"),
  ];
  const shown = element("pre", {}, ...diffLines(`${action}\n${preview}`.trimEnd()));
  return element("section", { className: "card request" }, element("h2", {}, "Allow this?"), shown, element("div", { className: "line" }, ...choices));
}

/** @param {string} id */
export function sessionPage(id) {
  const [title, state, usage, log, requests] = [element("h2"), element("span"), element("span", { className: "quiet" }), element("div"), element("div")];
  const cancel = element("button", { className: "danger", hidden: true }, "Cancel");
  const prompt = element("textarea", { rows: 3, required: true, placeholder: "Your next message", ariaLabel: "Message" });
  const send = element("button", { className: "primary" }, "Send");
  const form = element("form", { className: "card" }, prompt, element("div", { className: "line end" }, cancel, send));
  /** @type {Map<string, HTMLDetailsElement>} */
  const openCalls = new Map();
  let [position, loading] = [0, Promise.resolve()];

  /** @param {Entry} entry */
  function add({ event, data, isOwn }) {
    const className = isOwn ? "entry" : "entry nested";
    if (event === "tool.started") {
      const call = element("details", { className }, element("summary", {}, element("b", {}, data.tool), ` ${data.subject} `));
      openCalls.set(data.call, log.appendChild(call));
    } else if (event === "tool.finished") {
      const call = openCalls.get(data.call);
      call?.firstElementChild?.append(element("span", { className: TONES[data.ending] ?? "waiting" }, data.ending));
      call?.append(element("pre", {}, data.output));
      openCalls.delete(data.call);
    } else if (data.text && (isOwn || event === "session.notice")) {
      const look = { "message.user": "user", "session.notice": "waiting" }[event] ?? "";
      log.append(element("div", { className: `${className} ${look}` }, data.text));
    }
    if (log.children.length > MOST_ENTRIES) log.firstElementChild?.remove();
  }

  async function load() {
    try {
      /** @type {Page} */
      const page = await ask(`sessions/${encodeURIComponent(id)}/${position}`);
      const why = page.session.detail ?? (page.session.state === "failed" ? page.session.error?.message : null);
      title.textContent = page.session.title ?? id;
      state.textContent = page.session.state.replaceAll("_", " ") + (why ? `: ${why}` : "");
      state.className = TONES[page.session.state] ?? "waiting";
      usage.textContent = page.usage;
      [cancel.hidden, send.disabled] = [!page.isBusy, page.isBusy];
      page.entries.forEach(add);
      position = page.entries.at(-1)?.position ?? position;
      reconcile(requests, page.requests, (request) => drawRequest(request, refresh));
    } catch (error) {
      Object.assign(state, { textContent: describe(error), className: "bad" });
    }
  }

  // One at a time, or two answers would both add the same entries.
  const refresh = () => void (loading = loading.then(load));
  Object.assign(cancel, { type: "button", onclick: () => act({ question: "Cancel this turn? Its edits so far stay.", action: { cancel: id } }).then(refresh) });
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (await act({ question: null, action: { send: { session: id, prompt: prompt.value } } })) form.reset();
    refresh();
  };
  const standing = element("p", { className: "line", role: "status" }, state, usage);
  return { elements: [element("section", { className: "card" }, title, log, standing), requests, form], refresh };
}
