// The board's sections, as tables.

import { diffLines, element, find, reconcile, toast } from "./dom.js";
import { act, ask, describe } from "./server.js";

/** @import { Detail, Row, Section } from "./server.js" */

/** @param {Detail} detail */
async function open({ session, change, text }) {
  if (session) {
    location.hash = `session/${session}`;
    return;
  }
  try {
    find("#detail-text", HTMLElement).replaceChildren(...diffLines(text ?? (await ask(`changes/${change}`))));
    find("#detail", HTMLDialogElement).showModal();
  } catch (error) {
    toast(describe(error));
  }
}

/**
 * @param {Row} row
 * @param {string[]} columns
 */
function drawRow({ depth, tone, cells, offers, detail }, columns) {
  const texts = cells.map((text, column) => element("span", { className: column === 1 ? tone : "", title: text }, text));
  // A phone has no room for headings, so a bare number gets its own.
  for (const [column, text] of texts.entries()) if (/^\d+$/.test(cells[column])) text.dataset.heading = columns[column];
  if (depth > 0) texts[0].prepend(`${"\u2003".repeat(depth - 1)}└ `);
  const buttons = offers.map((offer) => element("button", { onclick: () => act(offer) }, offer.label));
  if (detail) buttons.push(element("button", { onclick: () => open(detail) }, detail.change ? "Diff" : "Open"));
  return element("tr", {}, ...texts.map((text) => element("td", {}, text)), element("td", {}, ...buttons));
}

/** A card that can be given each new state of its section. */
export function sectionCard() {
  const [title, count, empty] = [element("span"), element("small"), element("p", { className: "quiet" })];
  const [headings, body] = [element("tr"), element("tbody")];
  const table = element("table", {}, element("thead", {}, headings), body);
  return {
    card: element("section", { className: "card" }, element("h2", {}, title, count), empty, table),
    /**
     * @param {Section} section
     * @param {number} most
     */
    show({ title: name, columns, rows, if_empty }, most) {
      title.textContent = name;
      count.textContent = rows.length > most ? `${most} of ${rows.length}` : `${rows.length || ""}`;
      Object.assign(empty, { textContent: if_empty, hidden: rows.length > 0 });
      table.hidden = rows.length === 0;
      reconcile(headings, [...columns.entries()], ([, column]) => element("th", {}, column));
      reconcile(body, rows.slice(0, most), (row) => drawRow(row, columns));
    },
  };
}
