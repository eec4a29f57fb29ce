// Logs in, follows the board, and shows the view that the address names.

import { element, find, reconcile } from "./dom.js";
import { Refusal, ask, describe } from "./server.js";
import { sessionPage } from "./session.js";
import { sectionCard } from "./tables.js";
import { timeline } from "./timeline.js";

/** @import { Board, Snapshot, View } from "./server.js" */

const BRIEF_ROWS = 8;
const TIMELINE = { name: "Timeline", sections: ["Contended files"], is_brief: false };
const [main, trouble, login] = [find("#main", HTMLElement), find("#trouble", HTMLElement), find("#login", HTMLFormElement)];
const start = find("#start", HTMLDialogElement);

/** @type {Board | undefined} */
let board;
/** @type {EventSource | undefined} */
let source;
/** @type {{ address: string, show: (snapshot: Snapshot) => void } | undefined} */
let page;

/** @param {View} view */
function viewPage(view) {
  const cards = view.sections.map(sectionCard);
  const lanes = element("section", { className: "card", hidden: view !== TIMELINE });
  main.replaceChildren(lanes, ...cards.map(({ card }) => card));
  return (/** @type {Snapshot} */ snapshot) => {
    if (view === TIMELINE) lanes.replaceChildren(...timeline(snapshot.lanes, snapshot.now));
    for (const section of snapshot.sections) {
      const at = view.sections.indexOf(section.title);
      if (at < 0) continue;
      cards[at].card.hidden = view.is_brief && at > 0 && section.rows.length === 0;
      cards[at].show(section, view.is_brief ? BRIEF_ROWS : Infinity);
    }
  };
}

function draw() {
  if (!board) return;
  const [address, views] = [location.hash.slice(1), [board.views[0], TIMELINE, ...board.views.slice(1)]];
  const session = address.startsWith("session/") ? address.slice("session/".length) : null;
  const current = session ? null : (views.find((view) => view.name.toLowerCase() === address) ?? views[0]);
  if (page?.address !== address && current) {
    page = { address, show: viewPage(current) };
  } else if (page?.address !== address && session) {
    const { elements, refresh } = sessionPage(session);
    main.replaceChildren(...elements);
    page = { address, show: refresh };
  }
  const project = board.snapshot.root.split("/").at(-1) ?? "";
  document.title = `${project} · mflow`;
  find("#project", HTMLElement).textContent = project;
  find("#headline", HTMLElement).textContent = board.snapshot.headline;
  const tabs = views.map((view) => ({ name: view.name, isCurrent: view === current }));
  reconcile(find("#tabs", HTMLElement), tabs, ({ name, isCurrent }) =>
    element("a", { href: `#${name.toLowerCase()}`, ariaCurrent: isCurrent ? "page" : null }, name),
  );
  page?.show(board.snapshot);
}

/** @param {string} text */
function complain(text) {
  Object.assign(trouble, { textContent: text, hidden: !text });
}

/** @param {boolean} isLoggedIn */
function showLoggedIn(isLoggedIn) {
  [login.hidden, find("#app", HTMLElement).hidden] = [isLoggedIn, !isLoggedIn];
  if (!isLoggedIn) find("#login input", HTMLElement).focus();
}

function connect() {
  source?.close();
  source = new EventSource("/api/board");
  source.onopen = () => showLoggedIn(true);
  source.onmessage = ({ data }) => {
    const news = JSON.parse(data || "{}");
    complain(news.error ? `${news.error.message}; ${news.error.hint}` : "");
    board = news.snapshot ? news : board;
    draw();
  };
  // A stream doesn't say why it failed, so a request has to.
  source.onerror = async () => {
    source?.close();
    const error = await ask("status").catch((/** @type {unknown} */ error) => error);
    if (error instanceof Refusal && error.status === 401) return showLoggedIn(false);
    complain("The server can't be reached. Trying again…");
    setTimeout(connect, 1000);
  };
}

/**
 * @param {HTMLFormElement} form
 * @param {string} errorSelector
 * @param {(fields: Record<string, FormDataEntryValue>) => Promise<void>} submit
 */
function onSubmit(form, errorSelector, submit) {
  form.onsubmit = async (event) => {
    event.preventDefault();
    const error = Object.assign(find(errorSelector, HTMLElement), { textContent: "" });
    await submit(Object.fromEntries(new FormData(form))).then(
      () => form.reset(),
      (cause) => (error.textContent = describe(cause)),
    );
  };
}

onSubmit(login, "#login-error", (fields) => ask("login", fields).then(connect));
onSubmit(find("#start form", HTMLFormElement), "#start-error", async ({ prompt, ...settings }) => {
  const { session } = await ask("actions", { start: { prompt, settings } });
  start.close();
  location.hash = `session/${session}`;
});
find("#new", HTMLElement).onclick = () => start.showModal();
find("#logout", HTMLElement).onclick = () => ask("logout", {}).finally(() => location.reload());
for (const button of document.querySelectorAll("button.close")) button.addEventListener("click", () => button.closest("dialog")?.close());
addEventListener("hashchange", draw);
connect();
