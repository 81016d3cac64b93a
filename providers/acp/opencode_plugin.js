// OpenCode tells an ACP client only of a turn's last request, and of no subagent's. This plug-in runs in
// OpenCode's process, and adds a notification to its output for each request. `dialects.py` reads them.

const notify = (method, params) => process.stdout.write(`${JSON.stringify({ jsonrpc: "2.0", method, params })}\n`);

export default {
  id: "turnkeeper-usage",
  server: async () => {
    // The agent's commands inherit the configuration, and one of them may be `opencode run`.
    if (!process.argv.includes("acp")) return {};
    notify("_turnkeeper/counting", {});
    return {
      // These variables are only for OpenCode's own start: see `presets.toml`. npm ignores an empty one.
      "shell.env": async (_, { env }) => {
        for (const name of Object.keys(process.env)) if (name.startsWith("NPM_config_")) env[name] = "";
      },
      event: async ({ event }) => {
        const part = event.type === "message.part.updated" && event.properties.part;
        if (part?.type === "step-finish") notify("_turnkeeper/request", { tokens: part.tokens, cost: part.cost });
      },
    };
  },
};
