import json

from hypothesis import given, settings
from hypothesis import strategies as st

from turnkeeper.providers.acp.repeats import Repeats
from turnkeeper.providers.acp.translator import AcpTranslator
from turnkeeper.providers.interface import Opening

CONTENT = '"content":{"type":"text","text":"%s"}'
FRAMES = [
    '{"method":"session/update","params":{"update":{"sessionUpdate":"%s",%s}}}' % parts  # noqa: UP031
    for parts in [
        ("agent_message_chunk", CONTENT),
        ("agent_thought_chunk", f'"messageId":"m",{CONTENT}'),
        ("agent_message_chunk", '"_meta":{"text":"%s"},' + CONTENT % "a"),
        ("agent_message_chunk", f"{CONTENT},{CONTENT % 'b'}"),
        ("agent_message_chunk", CONTENT.replace("}", ',"annotations":{}}')),
    ]
]
FRAMES.append("\ufeff" + FRAMES[0])
insides = st.lists(
    st.sampled_from(["a", "é", '"', "\\", "\\n", '\\"', "\\ud83d", "\\ude00", '","text":"', '"}']), max_size=3
)


def translator():
    opened = AcpTranslator(Opening("/", [], None))
    opened.start()
    for id in (1, 2):
        opened.hear(json.dumps({"id": id, "result": {"sessionId": "s"}}), 0)
    return opened


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(FRAMES), st.lists(insides.map("".join), max_size=5)), max_size=3))
def test_short_cut_gives_what_a_full_reading_would(runs):
    quick = translator()
    for line in (frame % inside for frame, texts in runs for inside in ["a", *texts]):
        assert quick.hear(line, 0) == translator().hear(line, 0)


def test_short_cut_is_taken():
    repeats, (chunk,) = Repeats(), translator().hear(FRAMES[0] % "a", 0)
    repeats.learn(FRAMES[0] % "a", chunk)
    assert repeats.read(FRAMES[0] % "b\\n").content["text"] == "b\n"
