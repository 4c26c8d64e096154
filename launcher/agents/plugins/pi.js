import { ask, report, tellDoctor } from "./gate.js";

/**
 * If a file is missing, pi reads one that is spelt alike, which may be a link to a secret.
 * @param {string} typed
 * @param {string} cwd
 */
async function fileToRead(typed, cwd) {
  const [{ existsSync }, { resolve }] = await Promise.all([import("node:fs"), import("node:path")]);
  const spellings = [typed, typed.replace(/[\xA0\u2000-\u200A\u202F\u205F\u3000]/g, " ")].flatMap((plain) => {
    const forms = [plain, plain.normalize("NFD")];
    const curly = forms.map((form) => form.replaceAll("'", "\u2019"));
    return [plain, plain.replace(/ ([AP]M\.)/gi, "\u202F$1"), ...forms, ...curly];
  });
  /** @param {string} path */
  const isThere = (path) =>
    existsSync(resolve(cwd, path.replace(/^@/, "").replace(/^~\//, `${process.env.HOME}/`)));
  return spellings.find(isThere) ?? typed;
}

/** @param {Pi} pi */
export default function (pi) {
  /** @type {(event: string, call: PiCall, context: PiContext) => HookInput} */
  const about = (event, { toolName, toolCallId, input }, { cwd, sessionManager }) => ({
    hook_event_name: event,
    session_id: sessionManager.getSessionId(),
    tool_use_id: toolCallId,
    tool_name: toolName,
    tool_input: input,
    cwd,
  });
  pi.on("before_agent_start", async ({ systemPrompt }, { sessionManager }) => {
    const news = await report({
      hook_event_name: "UserPromptSubmit",
      session_id: sessionManager.getSessionId(),
    });
    return { systemPrompt: [systemPrompt, SESSION.briefing, news].filter(Boolean).join("\n\n") };
  });
  pi.on("tool_call", async (call, context) => {
    let { path } = call.input;
    // Its tools take a URL for a path.
    if (path?.startsWith("file://")) path = decodeURIComponent(new URL(path).pathname);
    if (path && call.toolName === "read") path = await fileToRead(path, context.cwd);
    const input = { ...call.input, path };
    return ask(about("PreToolUse", { ...call, input }, context)).then(
      () => undefined,
      (error) => ({ block: true, reason: error.message }),
    );
  });
  pi.on("tool_result", async (call, context) => {
    const output = call.content.map((part) => part.text).join("\n");
    const result = call.isError ? { error: output } : { tool_response: output };
    const text = await report({ ...about("PostToolUse", { ...call, input: {} }, context), ...result });
    return text ? { content: [...call.content, { type: "text", text }] } : undefined;
  });
  pi.on("agent_end", () => report({ hook_event_name: "Stop" }));
  tellDoctor();
}
