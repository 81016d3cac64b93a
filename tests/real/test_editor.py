"""Each real agent as an editor sees it, through the bridge. Every frame is checked against ACP's schema."""

from support.daemon import until
from support.editor import EVERYTHING, Editor
from support.model_server import Say
from support.rig import running


def test_prompt_approve_stop_and_reopen(rig):
    def connect():
        return Editor.bridged(rig.daemon, "--provider", rig.name).initialize(EVERYTHING)

    def run(command):
        asked = sum(message.get("method") == "session/request_permission" for message in editor.log)
        id = editor.start(rig.cue(Say(rig.recipe.run(command)), "It ran."))
        if rig.recipe.asks:
            request = editor.request(skip=asked)
            options = request["params"]["options"]
            editor.choose(request, next(one["optionId"] for one in options if one["kind"] == "allow_once"))
        return id

    editor = connect().new(rig.daemon.project())
    for name, value in rig.recipe.config.items():
        editor.call("session/set_config_option", configId=name, value=value)
    assert editor.result(run("echo ran >> effects")) == {"stopReason": "end_turn"}
    assert (editor.project.path / "effects").read_text() == "ran\n"

    hung = run("touch started; tail -f started")
    until(lambda: running("tail"))
    editor.stop()
    assert editor.result(hung) == {"stopReason": "cancelled"}
    editor.socket.close()

    reopened = connect().open(editor.session)
    assert len(reopened.updates("user_message_chunk")) == len(reopened.updates("tool_call")) == 2
    assert reopened.run(rig.cue("Back again.")) == "end_turn"
    assert [reopened.text().count(text) for text in ("It ran.", "Back again.")] == [1, 1]
