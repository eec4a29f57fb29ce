// The server's API, and the shapes of its answers.

import { confirmed, toast } from "./dom.js";

/**
 * @typedef {{ message: string, hint: string }} Problem
 * @typedef {{ label: string, question: string | null, action: object }} Offer
 * @typedef {{ change?: number, session?: string, text?: string }} Detail
 * @typedef {{ key: string, depth: number, tone: string, cells: string[], offers: Offer[], detail: Detail | null }} Row
 * @typedef {{ title: string, columns: string[], rows: Row[], if_empty: string }} Section
 * @typedef {{ name: string, sections: string[], is_brief: boolean }} View
 * @typedef {{ name: string, spans: [string, number, number][] }} Lane
 * @typedef {{ root: string, now: number, headline: string, sections: Section[], lanes: Lane[] }} Snapshot
 * @typedef {{ views: View[], snapshot: Snapshot }} Board
 */

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {Problem} problem
   */
  constructor(status, problem) {
    super(`${problem.message}; ${problem.hint}`);
    this.status = status;
  }
}

/**
 * @param {string} path
 * @param {object} [body]
 */
export async function ask(path, body) {
  const post = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`/api/${path}`, body && post);
  const answer = await response.json().catch(() => ({ message: response.statusText, hint: "reload the page" }));
  if (!response.ok) throw new Refusal(response.status, answer);
  return answer;
}

/** @param {unknown} error */
export function describe(error) {
  return error instanceof Refusal ? error.message : "The server can't be reached.";
}

/**
 * Does what an offer says, after its question if it has one. Says whether it was done.
 * @param {Pick<Offer, "question" | "action">} offer
 */
export async function act({ question, action }) {
  if (question && !(await confirmed(question))) return false;
  try {
    toast((await ask("actions", action)).message);
    return true;
  } catch (error) {
    toast(describe(error));
    return false;
  }
}
