// What the plugins share. The shim puts it in place of their first line, and declares `SESSION`.

import { spawn } from "node:child_process";
import { writeSync } from "node:fs";

/**
 * Runs `agent-shim gate` on one event. Any ending but a success is a refusal.
 * @param {HookInput} input
 * @returns {Promise<string>} what the model is to be told, if anything
 */
export function ask(input) {
  return new Promise((resolve, reject) => {
    const [program, ...args] = SESSION.gate;
    const gate = spawn(program, args);
    const printed = { stdout: "", stderr: "" };
    for (const name of /** @type {const} */ (["stdout", "stderr"])) {
      gate[name].setEncoding("utf8").on("data", (text) => {
        printed[name] += text;
      });
    }
    gate.on("error", reject);
    gate.stdin.on("error", () => {});
    gate.on("close", (code) => {
      if (code !== 0) reject(new Error(printed.stderr.trim() || "agent-shim: the gate did not answer"));
      else resolve(printed.stdout && JSON.parse(printed.stdout).hookSpecificOutput.additionalContext);
    });
    gate.stdin.end(JSON.stringify(input));
  });
}

/**
 * The same for an event that cannot be refused.
 * @param {HookInput} input
 */
export function report(input) {
  return ask(input).catch(() => "");
}

/** Call it once the hooks are in place. */
export function tellDoctor() {
  if (process.env.AGENT_SHIM_DOCTOR) writeSync(1, '\n{"gate": true}\n');
}
