// Written by `mflow activate`, which will overwrite changes; `mflow remove` deletes it.
// It passes tool calls to mflow's hook. Every decision is made there.
import { spawn } from "node:child_process";

const PROGRAM = "mflow";
const HOOK = ["mflow-hook", "opencode"];

const WRITERS = new Set(["write", "edit", "multiedit", "apply_patch"]);
const SESSION_EVENTS = new Set(["session.created", "session.idle", "session.deleted"]);

/**
 * @typedef {{ tool: string, sessionID: string, callID: string, args?: unknown }} ToolInput
 * @typedef {{ decision?: "deny", reason?: string, context?: string }} Answer
 * @typedef {{ type: string, tool?: string, callID?: string, state?: { status: string } }} Part
 * @typedef {{ sessionID?: string, info?: { parentID?: string }, part?: Part }} Properties
 */

/** @param {string} tool */
const isGuarded = (tool) =>
  WRITERS.has(tool) || tool === "read" || tool === "bash" || tool.startsWith("mflow_");

/**
 * @param {object} payload
 * @param {string} cwd
 * @returns {Promise<Answer>}
 */
function runHook(payload, cwd) {
  return new Promise((resolve, reject) => {
    const child = spawn(HOOK[0], HOOK.slice(1), { cwd });
    let stdout = "";
    let stderr = "";
    child.stdout.setEncoding("utf8").on("data", (text) => (stdout += text));
    child.stderr.setEncoding("utf8").on("data", (text) => (stderr += text));
    child.on("error", reject);
    child.stdin.on("error", reject);
    child.on("close", (status) =>
      status === 0 ? resolve(stdout) : reject(new Error(stderr || `exit status ${status}`)),
    );
    child.stdin.end(JSON.stringify(payload));
  }).then((stdout) => JSON.parse(stdout || "{}"));
}

/** @param {{ directory: string }} context */
export const Mflow = async ({ directory }) => {
  /** @type {Map<string, string[]>} The sessions above each subagent's. */
  const parents = new Map();
  /** @type {Map<string, boolean>} The calls in their before-hook, and whether each was aborted. */
  const waiting = new Map();
  /** @type {Promise<unknown>} Nothing awaits an event, so this keeps them ahead of later calls. */
  let events = Promise.resolve();

  /** @type {(sessionID: string, fields: object) => Promise<Answer>} */
  const ask = (sessionID, fields) =>
    runHook({ directory, parents: parents.get(sessionID) ?? [], ...fields }, directory);

  return {
    /** @param {{ mcp?: Record<string, object> }} config */
    config: async (config) => {
      config.mcp = { mflow: { type: "local", command: [PROGRAM, "mcp"] }, ...config.mcp };
    },

    /** @type {(input: ToolInput, output: { args: unknown }) => Promise<void>} */
    "tool.execute.before": async (input, output) => {
      if (!isGuarded(input.tool)) return;
      waiting.set(input.callID, false);
      await events;
      const answer = await ask(input.sessionID, { input, output }).catch(
        /** @returns {Answer} */
        (error) => ({
          decision: WRITERS.has(input.tool) ? "deny" : undefined,
          reason: `mflow can't guard this write: ${error.message}. Run \`mflow activate\` again, or \`mflow remove\`.`,
        }),
      );
      const wasAborted = waiting.get(input.callID);
      waiting.delete(input.callID);
      if (answer.decision === "deny") throw new Error(answer.reason);
      // OpenCode would run the tool although its turn was cancelled during the wait.
      if (wasAborted) throw new Error("The call was cancelled.");
    },

    /** @type {(input: ToolInput, output: { output?: string }) => Promise<void>} */
    "tool.execute.after": async (input, output) => {
      if (!isGuarded(input.tool)) return;
      const fields = { input: { ...input, args: input.args ?? {} }, output };
      // The tool has run, and mflow finds out what it did at the next call.
      const answer = await ask(input.sessionID, fields).catch(() => undefined);
      if (answer?.context) output.output = `${output.output ?? ""}\n\n${answer.context}`;
    },

    /** @param {{ event: { type: string, properties: Properties } }} message */
    event: async ({ event }) => {
      const { sessionID, info, part } = event.properties;
      const hasFailed = part?.state?.status === "error" && isGuarded(part.tool ?? "");
      if (!sessionID || !(hasFailed || SESSION_EVENTS.has(event.type))) return;
      if (info?.parentID) {
        parents.set(sessionID, [...(parents.get(info.parentID) ?? []), info.parentID]);
      }
      if (part?.callID && waiting.has(part.callID)) waiting.set(part.callID, true);
      events = events.then(() => ask(sessionID, { event })).catch(() => undefined);
      await events;
    },
  };
};
