// The connection to /rpc: signing in, JSON-RPC, and coming back when it drops.
//
// It dispatches "status" when `status` changes, "open" at each new connection, and each of the
// daemon's notifications under its method's name.

import { inBrowser, inTab } from "./storage.js";

const FIRST_WAIT = 250;
const LONGEST_WAIT = 5000;
/** A silent line is probed after half of this many ms, and given up after all of it. */
const PATIENCE = 8000;
const LONGEST_PATIENCE = 64_000;
const MESSAGE_BYTES = 32 * 1024 * 1024;

export class Refused extends Error {
  constructor({ message, data }) {
    super(message);
    this.reason = data?.reason;
    this.stderr = data?.stderr;
  }
}

/** The request may or may not have been carried out. */
export class Disconnected extends Error {
  message = "The daemon is not connected. Try again when it is back.";
}

/** Makes an idempotency key, as for `turn.start`. `crypto.randomUUID` would need HTTPS or localhost. */
export const newKey = () =>
  `web-${[...crypto.getRandomValues(new Uint32Array(4))].map((n) => n.toString(36)).join("")}`;

class Rpc extends EventTarget {
  /** "connecting", "open", "reconnecting", "signed-out", or "forbidden" with the daemon's `advice`. */
  status = "connecting";
  advice = "";
  /** Whether this browser was signed in before it was signed out. */
  revoked = false;
  #patience = PATIENCE;
  #socket = null;
  #calls = new Map();
  #lastId = 0;
  #wake = () => {};

  on(name, listener, signal) {
    this.addEventListener(name, (event) => listener(event.detail), { signal });
  }

  #emit(name, detail) {
    this.dispatchEvent(new CustomEvent(name, { detail }));
  }

  #become(status) {
    if (status === this.status) return;
    this.status = status;
    this.#emit("status");
    if (status === "open") this.#emit("open");
  }

  /** Stays connected until this browser is turned away. `code` is from the link, if there was one. */
  async run(code) {
    let credential = inBrowser.get("credential");
    if (!code && credential) await this.#converse(credential);
    if (this.status === "open") this.#become("reconnecting");
    for (let wait = FIRST_WAIT; ; wait = Math.min(2 * wait, LONGEST_WAIT)) {
      credential = inBrowser.get("credential") ?? credential;
      const { status, body } = await logIn(credential, code);
      if (status === 200) {
        ({ credential } = JSON.parse(body));
        inBrowser.set("credential", credential);
        code = null;
        await this.#converse(credential);
        if (this.status === "open") wait = FIRST_WAIT;
      } else if ([401, 403, 507].includes(status)) {
        [this.advice, this.revoked] = [body, status === 401 && Boolean(credential)];
        if (this.revoked) forgetAll(credential);
        return this.#become(status === 401 ? "signed-out" : "forbidden");
      }
      this.#become("reconnecting");
      await new Promise((resolve) => setTimeout((this.#wake = resolve), wait));
    }
  }

  retryNow() {
    this.#wake();
  }

  /** Settles when the connection is lost. */
  #converse(credential) {
    const url = `${location.origin.replace("http", "ws")}/rpc`;
    const socket = new WebSocket(url, ["turnkeeper", `turnkeeper.bearer.${credential}`]);
    return new Promise((resolve) => {
      // A page cannot see pings, so after a laptop's sleep only a call shows that the line is dead.
      let [silences, unsent] = [0, 0];
      const opened = Date.now();
      const watchdog = setInterval(() => {
        const uploading = socket.bufferedAmount > 0 && socket.bufferedAmount < unsent;
        silences = uploading ? 0 : silences + 1;
        if (silences === 2) this.call("daemon.info").catch(() => {});
        unsent = socket.bufferedAmount;
        if (silences < 4) return;
        // A large message on a slow line looks like silence too, so wait longer if this keeps happening.
        const again = this.#socket && Date.now() - opened < 2 * this.#patience;
        this.#patience = again ? Math.min(2 * this.#patience, LONGEST_PATIENCE) : PATIENCE;
        hangUp();
      }, this.#patience / 4);
      const hangUp = () => {
        clearInterval(watchdog);
        socket.onopen = socket.onmessage = socket.onclose = this.#socket = null;
        socket.close();
        for (const { reject } of this.#calls.values()) reject(new Disconnected());
        this.#calls.clear();
        resolve();
      };
      socket.onclose = hangUp;
      socket.onopen = () => {
        this.#socket = socket;
        this.#become("open");
      };
      socket.onmessage = ({ data }) => {
        silences = 0;
        const { id, method, params, result, error } = JSON.parse(data);
        if (method) return this.#emit(method, params);
        if (error) this.#calls.get(id)?.reject(new Refused(error));
        else this.#calls.get(id)?.resolve(result);
        this.#calls.delete(id);
      };
    });
  }

  /** Rejects with `Refused` or `Disconnected`. `signal` asks the daemon to cancel the request. */
  async call(method, params = {}, signal) {
    const id = ++this.#lastId;
    const frame = JSON.stringify({ jsonrpc: "2.0", id, method, params });
    // Refuse an oversized frame here. The daemon would hang up, and `insist` would resend it for ever.
    if (frame.length > MESSAGE_BYTES / 3 && new Blob([frame]).size > MESSAGE_BYTES) {
      throw new Refused({
        message: "That is more than 32 MiB. Send less at once.",
        data: { reason: "limit" },
      });
    }
    if (!this.#socket) throw new Disconnected();
    this.#socket.send(frame);
    const cancel = () => this.call("request.cancel", { requestId: id }).catch(() => {});
    if (signal?.aborted) cancel();
    else signal?.addEventListener("abort", cancel);
    return new Promise((resolve, reject) => this.#calls.set(id, { resolve, reject }));
  }

  /** Repeats a call on each new connection until it is answered. Only for reads, and calls with a key. */
  async insist(method, params, signal) {
    for (;;) {
      try {
        return await this.call(method, params, signal);
      } catch (error) {
        if (!(error instanceof Disconnected)) throw error;
        await this.nextConnection();
      }
    }
  }

  nextConnection() {
    return new Promise((resolve) => this.addEventListener("open", resolve, { once: true }));
  }
}

/** A revoked browser may be in other hands, so it keeps nothing that was typed in it. */
function forgetAll(revoked) {
  inTab.clear();
  // Another tab may have signed in again meanwhile.
  if (inBrowser.get("credential") === revoked) inBrowser.clear();
}

async function logIn(credential, code) {
  const headers = {};
  if (credential) headers.Authorization = `Bearer ${credential}`;
  if (code) headers["Turnkeeper-Code"] = encodeURIComponent(code);
  try {
    const options = { method: "POST", headers, credentials: "omit", signal: AbortSignal.timeout(PATIENCE) };
    const response = await fetch("/console/login", options);
    return { status: response.status, body: await response.text() };
  } catch {
    return {};
  }
}

export const rpc = new Rpc();
