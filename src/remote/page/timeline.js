// A lane for each agent: when it thought, edited and waited.

import { element } from "./dom.js";

/** @import { Lane } from "./server.js" */

const SVG = "http://www.w3.org/2000/svg";
const [SHORTEST, LONGEST] = [10_000, 900_000];
/** An edit takes a millisecond, and must still be seen. In percent. */
const NARROWEST = 0.35;

/** @param {number} ms */
function ago(ms) {
  return ms >= 120_000 ? `${Math.round(ms / 60_000)} min ago` : `${Math.round(ms / 1000)} s ago`;
}

/**
 * @param {Lane} lane
 * @param {(time: number) => number} place
 */
function drawLane({ name, spans }, place) {
  const track = document.createElementNS(SVG, "svg");
  const editsLast = [...spans].sort(([a], [b]) => Number(a === "editing") - Number(b === "editing"));
  for (const [doing, from, to] of editsLast) {
    const width = Math.max(place(to) - place(from), doing === "editing" ? NARROWEST : 0);
    const bar = track.appendChild(document.createElementNS(SVG, "rect"));
    const attributes = { class: doing, x: `${Math.min(place(from), 100 - width)}%`, width: `${width}%`, height: "100%" };
    for (const [attribute, value] of Object.entries(attributes)) bar.setAttribute(attribute, value);
  }
  return [element("span", { title: name }, name), track];
}

/**
 * @param {Lane[]} lanes
 * @param {number} now
 */
export function timeline(lanes, now) {
  const legend = ["thinking", "editing", "waiting"].map((doing) => element("small", { className: `legend of-${doing}` }, doing));
  const heading = element("h2", {}, "Timeline", ...legend);
  if (lanes.length === 0) return [heading, element("p", { className: "quiet" }, "No agent has worked in the last 15 minutes.")];
  const length = Math.min(Math.max(...lanes.map((lane) => now - lane.spans[0][1]), SHORTEST), LONGEST);
  const place = (/** @type {number} */ time) => Math.max(0, 100 - ((now - time) / length) * 100);
  const axis = element("div", { className: "axis" }, ...[ago(length), ago(length / 2), "now"].map((mark) => element("span", {}, mark)));
  return [heading, element("div", { className: "lanes" }, ...lanes.flatMap((lane) => drawLane(lane, place)), element("span"), axis)];
}
