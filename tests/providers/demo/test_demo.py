from turnkeeper.providers.demo import showcase


def test_show_has_one_of_everything_and_leaves_the_counter_alone(daemon):
    session = daemon.session(provider="demo")
    assert session.run("show") == showcase.ANSWER.rstrip()
    assert [tool["content"][0]["type"] for tool in session.events.tools()] == ["content", "diff", "content"]
    assert {entry["status"] for entry in session.events.of("plan")[-1]["entries"]} == {"completed"}
    assert session.events.of("message", role="thought") and session.get()["usage"]["used"]
    turn = session.start("ask")
    session.answer(session.wait("approval.requested"), "allow")
    assert session.ended(turn) and session.events.said(turnId=turn).endswith("stands at 1.")


def test_question_is_answered_by_a_person_or_lapses(daemon):
    session = daemon.session(provider="demo", approve="all")
    turn = session.start("question")
    id = session.wait("question.asked")["questionId"]
    session.call("question.answer", questionId=id, content={"greeting": "Hello", "name": "you", "loud": True})
    assert session.ended(turn) and session.events.said() == "HELLO, YOU!"
    session.wait("question.asked", turnId=(turn := session.start("question")))
    assert session.cancel(turn)["forced"] is False
    assert session.wait("question.resolved", turnId=turn)["action"] == "cancel"


def test_steering_text_is_answered_after_the_script(daemon):
    session = daemon.session(provider="demo")
    turn, request = session.start("ask"), session.wait("approval.requested")
    assert session.start("Hurry", ifBusy="steer") == turn
    session.answer(request, "allow")
    assert session.ended(turn) and session.events.said().endswith('While I worked, you said "Hurry".')
