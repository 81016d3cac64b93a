// Usage: node sdk_client.mjs URL TOKEN DIRECTORY
// Drives /acp with the official SDK, and prints what came of it and every frame, as JSON.
import * as acp from "@agentclientprotocol/sdk";
import { createWebSocketStream } from "@agentclientprotocol/sdk/experimental/ws-client";

const [url, token, cwd] = process.argv.slice(2);
const { session } = acp.methods.agent;
const connections = [];
const script = (...steps) => [{ type: "text", text: JSON.stringify(steps) }];

async function connect(onPermission, work) {
  const record = { sent: [], received: [], updates: [] };
  connections.push(record);
  class Recording extends WebSocket {
    constructor(address, protocols) {
      super(address, protocols);
      this.addEventListener("message", ({ data }) => record.received.push(JSON.parse(data)));
    }
    send(text) {
      record.sent.push(JSON.parse(text));
      super.send(text);
    }
  }
  const protocols = ["turnkeeper", `turnkeeper.bearer.${token}`];
  return acp
    .client({ name: "test" })
    .onNotification(acp.methods.client.session.update, ({ params }) => void record.updates.push(params.update))
    .onRequest(acp.methods.client.session.requestPermission, onPermission)
    .connectWith(createWebSocketStream(url, { protocols, WebSocket: Recording }), async (agent) => {
      await agent.request(acp.methods.agent.initialize, { protocolVersion: acp.PROTOCOL_VERSION });
      return work(agent);
    });
}

const results = {};
const allow = () => ({ outcome: { outcome: "selected", optionId: "allow" } });
let asked = Promise.withResolvers();
const withdrawn = Promise.withResolvers();

// This one never answers: it waits for the request to be withdrawn.
function hesitate({ signal }) {
  asked.resolve();
  return new Promise((_, reject) =>
    signal.addEventListener("abort", () => {
      withdrawn.resolve(true);
      reject(signal.reason);
    }),
  );
}

await connect(hesitate, async (first) => {
  const { sessionId, modes } = await first.request(session.new, { cwd, mcpServers: [] });
  results.mode = modes.currentModeId;
  await first.request(session.setMode, { sessionId, modeId: "plan" });

  const approved = first.request(session.prompt, { sessionId, prompt: script(["ask"], ["say", "ran"]) });
  await asked.promise;
  await connect(allow, async (second) => {
    results.loadedMode = (await second.request(session.load, { sessionId, cwd, mcpServers: [] })).modes.currentModeId;
    results.approved = await approved;
  });
  results.withdrawn = await withdrawn.promise;

  asked = Promise.withResolvers();
  const stopped = first.request(session.prompt, { sessionId, prompt: script(["ask"], ["hang"]) });
  await asked.promise;
  await first.notify(session.cancel, { sessionId });
  const next = first.request(session.prompt, { sessionId, prompt: script(["say", " again"]) });
  [results.stopped, results.next] = await Promise.all([stopped, next]);

  await first.request(session.close, { sessionId });
  await first.request(session.resume, { sessionId, cwd });
  results.listed = (await first.request(session.list, { cwd })).sessions.length;
  await first.request(session.delete, { sessionId });
  results.gone = await first.request(session.load, { sessionId, cwd, mcpServers: [] }).catch(({ code }) => code);
});
console.log(JSON.stringify({ results, connections }));
