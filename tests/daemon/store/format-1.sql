PRAGMA application_id = 1414221906;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE events (
    session TEXT NOT NULL,
    seq INTEGER NOT NULL,
    body TEXT NOT NULL,         -- the JSON text that clients are sent
    PRIMARY KEY (session, seq)
);
INSERT INTO "events" VALUES('08da767016fd',1,'{"seq":1,"time":1798190863.817,"type":"process.started","generation":1,"pid":7124,"context":"new"}');
INSERT INTO "events" VALUES('08da767016fd',2,'{"seq":2,"time":1798190864.049,"type":"turn.queued","turnId":"turn-08da767016fd-2","prompt":[{"type":"text","text":"[[\"say\", \"h\\u00e9llo\"], [\"file\", \"a.txt\", \"x\"], [\"update\", {\"sessionUpdate\": \"usage_update\", \"used\": 3, \"size\": 9}]]"}],"key":"k"}');
INSERT INTO "events" VALUES('08da767016fd',3,'{"seq":3,"time":1798190864.049,"type":"turn.started","turnId":"turn-08da767016fd-2"}');
INSERT INTO "events" VALUES('08da767016fd',4,'{"seq":4,"time":1798190864.073,"type":"message","turnId":"turn-08da767016fd-2","role":"agent","messageId":"message-08da767016fd-4","content":{"type":"text","text":"héllo"}}');
INSERT INTO "events" VALUES('08da767016fd',5,'{"seq":5,"time":1798190864.073,"type":"tool","turnId":"turn-08da767016fd-2","toolId":"tool-08da767016fd-5","title":"Write a.txt","content":[{"type":"diff","path":"a.txt","newText":"x"}],"status":"completed"}');
INSERT INTO "events" VALUES('08da767016fd',6,'{"seq":6,"time":1798190864.073,"type":"usage","turnId":"turn-08da767016fd-2","used":3,"size":9}');
INSERT INTO "events" VALUES('08da767016fd',7,'{"seq":7,"time":1798190864.073,"type":"turn.ended","turnId":"turn-08da767016fd-2","outcome":"completed","forced":false,"delivered":true,"stopReason":"end_turn"}');
INSERT INTO "events" VALUES('08da767016fd',8,'{"seq":8,"time":1798190864.098,"type":"turn.queued","turnId":"turn-08da767016fd-8","prompt":[{"type":"text","text":"[[\"ask\"]]"}]}');
INSERT INTO "events" VALUES('08da767016fd',9,'{"seq":9,"time":1798190864.098,"type":"turn.started","turnId":"turn-08da767016fd-8"}');
INSERT INTO "events" VALUES('08da767016fd',10,'{"seq":10,"time":1798190864.111,"type":"tool","turnId":"turn-08da767016fd-8","toolId":"tool-08da767016fd-10","title":"Run the job","status":"pending"}');
INSERT INTO "events" VALUES('08da767016fd',11,'{"seq":11,"time":1798190864.111,"type":"approval.requested","turnId":"turn-08da767016fd-8","approvalId":"approval-08da767016fd-11","toolId":"tool-08da767016fd-10","options":[{"optionId":"allow","name":"Allow","kind":"allow_once"},{"optionId":"deny","name":"Deny","kind":"reject_once"}],"title":"Run the job"}');
INSERT INTO "events" VALUES('08da767016fd',12,'{"seq":12,"time":1798190864.143,"type":"turn.queued","turnId":"turn-08da767016fd-12","prompt":[{"type":"text","text":"queued"}]}');
CREATE TABLE landmarks (
    session TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    seq INTEGER NOT NULL,
    PRIMARY KEY (session, kind, name)
) WITHOUT ROWID;
INSERT INTO "landmarks" VALUES('08da767016fd','approval.requested','approval-08da767016fd-11',11);
INSERT INTO "landmarks" VALUES('08da767016fd','key','k',2);
INSERT INTO "landmarks" VALUES('08da767016fd','turn.ended','turn-08da767016fd-2',7);
INSERT INTO "landmarks" VALUES('08da767016fd','turn.queued','turn-08da767016fd-12',12);
INSERT INTO "landmarks" VALUES('08da767016fd','turn.queued','turn-08da767016fd-2',2);
INSERT INTO "landmarks" VALUES('08da767016fd','turn.queued','turn-08da767016fd-8',8);
CREATE TABLE sessions (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    provider TEXT NOT NULL,
    cwd TEXT NOT NULL,
    key TEXT UNIQUE,            -- of session.create, with a digest of its parameters
    fingerprint TEXT NOT NULL,
    worktree TEXT,              -- its path
    profile TEXT NOT NULL
);
INSERT INTO "sessions" VALUES(1,'08da767016fd','scripted','/PROJECT','made','2b254e14512d5515d5a0c52cc081ebf53ffdc162c24caaaab2d6ffa83ee5aa57',NULL,'{"id":"08da767016fd","provider":"scripted","cwd":"/PROJECT","created":1798190863.533,"hasMcpServers":false,"chosen":{},"options":[],"mcpTransports":[],"resumable":true,"archived":false,"approve":"reads","files":["a.txt"],"title":"Fixture","accepts":["text","resource_link"],"agentSessionId":"conversation-9097320d7a3d407285bdda7b1bed483c"}');
CREATE TABLE snapshots (
    session TEXT PRIMARY KEY,
    label TEXT NOT NULL,
    dormant INTEGER NOT NULL,
    activity TEXT NOT NULL
);
INSERT INTO "snapshots" VALUES('08da767016fd','waiting',0,'{"provisional":false,"queue":["turn-08da767016fd-12"],"queueHeld":false,"generation":1,"memory":"agent","failedResumes":0,"crashes":0,"tools":{"t":{"id":"tool-08da767016fd-10","turnId":"turn-08da767016fd-8","status":"pending","permission":"asked"}},"approvals":{"approval-08da767016fd-11":{"ref":"1","toolRef":"t","turnId":"turn-08da767016fd-8"}},"questions":{},"turn":{"is":"Running","id":"turn-08da767016fd-8"},"process":{"is":"Ready","pid":7124},"usage":{"used":3,"size":9}}');
CREATE INDEX worktrees ON sessions (worktree) WHERE worktree IS NOT NULL;
CREATE INDEX wakeful ON snapshots (session) WHERE NOT dormant;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('sessions',1);
COMMIT;
