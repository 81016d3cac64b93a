// The daemon's time, which deadlines are given in. This machine's clock may be far from it.

import { rpc } from "./rpc.js";

let ahead = 0;

/** In Unix seconds. */
export const now = () => Date.now() / 1000 + ahead;

rpc.on("open", () =>
  rpc.call("daemon.info").then(
    ({ time }) => (ahead = time - Date.now() / 1000),
    () => {},
  ),
);
