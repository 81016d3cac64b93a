PRAGMA application_id = 1414221906;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE events (
    session TEXT NOT NULL,
    seq INTEGER NOT NULL,
    body TEXT NOT NULL,         -- the JSON text that clients are sent
    PRIMARY KEY (session, seq)
);
INSERT INTO "events" VALUES('1a05c3bba158',1,'{"seq":1,"time":1798190024.896,"type":"process.started","generation":1,"pid":19092,"context":"new"}');
INSERT INTO "events" VALUES('1a05c3bba158',2,'{"seq":2,"time":1798190024.95,"type":"turn.queued","turnId":"turn-1a05c3bba158-2","prompt":[{"type":"text","text":"[[\"say\", \"h\\u00e9llo\"], [\"file\", \"a.txt\", \"x\"], [\"update\", {\"sessionUpdate\": \"usage_update\", \"used\": 3, \"size\": 9}]]"}],"key":"k"}');
INSERT INTO "events" VALUES('1a05c3bba158',3,'{"seq":3,"time":1798190024.95,"type":"turn.started","turnId":"turn-1a05c3bba158-2"}');
INSERT INTO "events" VALUES('1a05c3bba158',4,'{"seq":4,"time":1798190024.961,"type":"message","turnId":"turn-1a05c3bba158-2","role":"agent","messageId":"message-1a05c3bba158-4","content":{"type":"text","text":"héllo"}}');
INSERT INTO "events" VALUES('1a05c3bba158',5,'{"seq":5,"time":1798190024.963,"type":"tool","turnId":"turn-1a05c3bba158-2","toolId":"tool-1a05c3bba158-5","title":"Write a.txt","content":[{"type":"diff","path":"a.txt","newText":"x"}],"status":"completed"}');
INSERT INTO "events" VALUES('1a05c3bba158',6,'{"seq":6,"time":1798190024.963,"type":"usage","turnId":"turn-1a05c3bba158-2","used":3,"size":9}');
INSERT INTO "events" VALUES('1a05c3bba158',7,'{"seq":7,"time":1798190024.963,"type":"turn.ended","turnId":"turn-1a05c3bba158-2","outcome":"completed","forced":false,"delivered":true,"stopReason":"end_turn"}');
INSERT INTO "events" VALUES('1a05c3bba158',8,'{"seq":8,"time":1798190024.973,"type":"turn.queued","turnId":"turn-1a05c3bba158-8","prompt":[{"type":"text","text":"[[\"ask\"]]"}]}');
INSERT INTO "events" VALUES('1a05c3bba158',9,'{"seq":9,"time":1798190024.973,"type":"turn.started","turnId":"turn-1a05c3bba158-8"}');
INSERT INTO "events" VALUES('1a05c3bba158',10,'{"seq":10,"time":1798190024.976,"type":"tool","turnId":"turn-1a05c3bba158-8","toolId":"tool-1a05c3bba158-10","title":"Run the job","status":"pending"}');
INSERT INTO "events" VALUES('1a05c3bba158',11,'{"seq":11,"time":1798190024.976,"type":"approval.requested","turnId":"turn-1a05c3bba158-8","approvalId":"approval-1a05c3bba158-11","toolId":"tool-1a05c3bba158-10","options":[{"optionId":"allow","name":"Allow","kind":"allow_once"},{"optionId":"deny","name":"Deny","kind":"reject_once"}],"title":"Run the job"}');
INSERT INTO "events" VALUES('1a05c3bba158',12,'{"seq":12,"time":1798190024.98,"type":"turn.queued","turnId":"turn-1a05c3bba158-12","prompt":[{"type":"text","text":"queued"}]}');
CREATE TABLE landmarks (
    session TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    seq INTEGER NOT NULL,
    PRIMARY KEY (session, kind, name)
) WITHOUT ROWID;
INSERT INTO "landmarks" VALUES('1a05c3bba158','approval.requested','approval-1a05c3bba158-11',11);
INSERT INTO "landmarks" VALUES('1a05c3bba158','key','k',2);
INSERT INTO "landmarks" VALUES('1a05c3bba158','turn.ended','turn-1a05c3bba158-2',7);
INSERT INTO "landmarks" VALUES('1a05c3bba158','turn.queued','turn-1a05c3bba158-12',12);
INSERT INTO "landmarks" VALUES('1a05c3bba158','turn.queued','turn-1a05c3bba158-2',2);
INSERT INTO "landmarks" VALUES('1a05c3bba158','turn.queued','turn-1a05c3bba158-8',8);
CREATE TABLE sessions (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    provider TEXT NOT NULL,
    cwd TEXT NOT NULL,
    key TEXT UNIQUE,            -- of session.create, with a digest of its parameters
    fingerprint TEXT NOT NULL,
    profile TEXT NOT NULL
);
INSERT INTO "sessions" VALUES(1,'1a05c3bba158','scripted','/PROJECT','made','7e49485fce1620bd957339b9f15c5572813d8723ef43abbc2fb986f6418b62c8','{"id":"1a05c3bba158","provider":"scripted","cwd":"/PROJECT","created":1798190024.807,"hasMcpServers":false,"chosen":{},"options":[],"mcpTransports":[],"resumable":true,"archived":false,"approve":"reads","files":["a.txt"],"title":"Fixture","accepts":["text","resource_link"],"agentSessionId":"conversation-6dc0f5ae5fb147b3a39a4a2c9f9212f9"}');
CREATE TABLE snapshots (
    session TEXT PRIMARY KEY,
    label TEXT NOT NULL,
    dormant INTEGER NOT NULL,
    activity TEXT NOT NULL
);
INSERT INTO "snapshots" VALUES('1a05c3bba158','waiting',0,'{"provisional":false,"queue":["turn-1a05c3bba158-12"],"queueHeld":false,"generation":1,"memory":"agent","failedResumes":0,"crashes":0,"tools":{"t":{"id":"tool-1a05c3bba158-10","turnId":"turn-1a05c3bba158-8","status":"pending","permission":"asked"}},"approvals":{"approval-1a05c3bba158-11":{"ref":"1","toolRef":"t","turnId":"turn-1a05c3bba158-8"}},"questions":{},"turn":{"is":"Running","id":"turn-1a05c3bba158-8"},"process":{"is":"Ready","pid":19092},"usage":{"used":3,"size":9}}');
CREATE INDEX wakeful ON snapshots (session) WHERE NOT dormant;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('sessions',1);
COMMIT;
