from support.daemon import prompt, refusal


def test_client_that_keeps_reconnecting_misses_and_repeats_nothing(daemon):
    session = daemon.session()
    turn, seen = session.start(["count", 300, 0.001]), []
    while not session.events.of("turn.ended", turnId=turn):
        seen += session.events
        session.connection.socket.close()
        session = daemon.attach(session, after=len(seen))
        while not session.events:
            session.connection.receive()
    session.events[:0] = seen
    assert [event["seq"] for event in session.events] == list(range(1, len(session.events) + 1))
    assert session.events.said() == "".join(f"{n}," for n in range(300))


def test_client_that_does_not_read_slows_nobody_and_loses_nothing(daemon):
    session = daemon.session()
    stalled = type(session)(daemon.connect(max_queue=1), session.id, session.project)
    # Far more than the socket's buffers hold. Both clients keep the stock limit of 1 MiB a frame.
    answer = session.run(["say", "é\u2028", 3_000_000, False])
    assert answer == "é\u2028" * 3_000_000
    stalled.wait("turn.ended")
    assert stalled.events == session.events


def test_nothing_follows_an_unsubscribe(daemon):
    session = daemon.session()
    session.wait("process.started")
    session.call("session.unsubscribe")
    session.call("turn.wait", turnId=session.start("unseen"))
    session.get()
    assert len(session.events) == 1


def test_subscribing_again_replaces_the_cursor(daemon):
    session = daemon.session()
    session.call("session.subscribe", after=session.wait("process.started")["seq"])
    assert session.run("once") == "<once>"


def test_cursor_beyond_the_end_is_refused(daemon):
    assert "last event is 1" in refusal(daemon.session().call, "session.subscribe", after=9)[1]


def test_watcher_hears_of_each_session_that_changes(daemon):
    watcher = daemon.connect()
    watcher.call("session.watch")

    def hears(**fields):
        while not any(
            change.items() >= {"sessionId": session.id, **fields}.items() for change in watcher.changes
        ):
            watcher.receive()
        return True

    session = daemon.session()
    assert hears(state="idle")
    session.start(["ask"])
    assert hears(state="waiting")
    session.call("session.delete")
    assert hears(deleted=True)


def test_requests_wait_while_their_client_leaves_replies_unread(daemon):
    session = daemon.session()
    session.run(["say", "x", 500_000, False])
    stalled = daemon.connect(max_queue=1)
    calls = [stalled.send("session.history", sessionId=session.id) for _ in range(200)]
    last = stalled.send("turn.start", sessionId=session.id, prompt=prompt("behind them"))
    session.run("overtakes")
    assert not session.events.of("turn.queued", prompt=prompt("behind them"))
    assert all(stalled.result(id)["events"] for id in calls)
    assert session.ended(stalled.result(last)["turnId"])["outcome"] == "completed"
