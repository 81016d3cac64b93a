"""What `write` and `edit` keep of a file."""

import errno
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.built_in import Rig
from support.model_server import KEY, Say, call
from turnkeeper.providers.model.tools.endings import Lines
from turnkeeper.providers.model.tools.save import save
from turnkeeper.providers.model.tools.text import decode


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path, "openai") as made:
        yield made


async def use(rig, name, /, **arguments):
    await rig.prompt(Say(call(name, **arguments)))
    return rig.results[-1]


async def change(rig, how, path, old, new):
    if how == "edit":
        return await use(rig, "edit", path=path, old_string=old, new_string=new)
    return await use(rig, "write", path=path, content=decode((rig.cwd / path).read_bytes()).replace(old, new))


both_tools = pytest.mark.parametrize("how", ["write", "edit"])


@pytest.mark.trio
@both_tools
@pytest.mark.parametrize(
    ("encoding", "before", "after"),
    [
        ("utf-16-le", "a\r\nb\r\nc\r\n", "a\r\nB\r\nnew\r\nc\r\n"),
        ("utf-16-be", "a\rb\rc", "a\rB\rnew\rc"),
        ("utf-8", "a\nb\r\nc\n\r\n\n", "a\nB\r\nnew\r\nc\n\r\n\n"),
        ("utf-8", "\r\n\na\r\nb\nc\rd\r\n", "\r\n\na\r\nB\nnew\nc\rd\r\n"),
    ],
)
async def test_mark_and_line_endings_are_kept(rig, how, encoding, before, after):
    (path := rig.cwd / "f").write_bytes(f"\ufeff{before}".encode(encoding))
    await change(rig, how, "f", "a\nb", "a\nB\nnew")
    assert path.read_bytes() == f"\ufeff{after}".encode(encoding)


@pytest.mark.trio
@pytest.mark.parametrize("encoding", ["latin-1", "utf-32"])
async def test_file_in_another_encoding_is_left_alone(rig, encoding):
    (path := rig.cwd / "f").write_text("café", encoding)
    assert "would be damaged" in await use(rig, "write", path="f", content="thé")
    assert path.read_text(encoding) == "café"


@pytest.mark.trio
async def test_new_file_is_written_as_given_and_a_copied_mark_is_not_doubled(rig):
    for _ in range(2):
        await use(rig, "write", path="f", content="\ufeffa\r\nb\n")
        assert (rig.cwd / "f").read_bytes() == b"\xef\xbb\xbfa\r\nb\n"


LINES = st.lists(
    st.builds(str.__add__, st.sampled_from(["", "a", "b", "}"]), st.sampled_from(["\n", "\r\n"]))
)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(LINES, LINES, LINES, LINES)
def test_only_the_lines_that_change_can_change_their_ending(before, old, new, after):
    head, tail = "".join(before), "".join(after)
    lines = Lines.of(exact := f"{head}<{''.join(old)}>{tail}")
    assert lines.rewritten(lines.text) == exact
    target, replacement = (lines.as_shown(f"<{''.join(inner)}>") for inner in (old, new))
    edited = lines.replaced(target, replacement)
    assert edited.startswith(f"{head}<") and edited.endswith(f">{tail}")
    assert Lines.of(edited).text == lines.text.replace(target, replacement)


def test_rewriting_a_mixed_file_in_several_places_keeps_the_other_lines():
    lines = Lines.of("one\r\n\n}\r\ntwo\n\r\n}\nthree\r\nfour\n")
    assert lines.rewritten("zero\none\n\n}\nTWO\n\n}\nfour\n").startswith(
        "zero\r\none\r\n\n}\r\nTWO\n\r\n}\n"
    )
    assert lines.replaced("}", "}\n//") == "one\r\n\n}\r\n//\r\ntwo\n\r\n}\n//\nthree\r\nfour\n"


@pytest.mark.trio
@both_tools
@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("new", ["", "much longer"])
async def test_mode_and_links_are_kept(rig, how, link, new):
    (path := rig.cwd / "f").write_text("old")
    path.chmod(0o2751)
    os.utime(path, (0, 0))
    link(path, rig.cwd / "link")
    await change(rig, how, "link", "old", new)
    assert path.read_text() == new and path.samefile(rig.cwd / "link")
    assert path.stat().st_mode & 0o7777 == 0o2751 and path.stat().st_mtime > 0
    assert len(list(rig.cwd.iterdir())) == 2


@pytest.mark.skipif(os.getuid() != 0, reason="Only root can give a file away.")
def test_owner_is_kept(tmp_path):
    (path := tmp_path / "f").write_text("old")
    os.chown(path, 1234, 5678)
    save(path, b"new")
    assert (path.stat().st_uid, path.stat().st_gid, path.read_text()) == (1234, 5678, "new")


def failing(code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    return fail


@pytest.mark.parametrize(
    ("step", "code"), [("fchown", errno.EPERM), ("replace", errno.EBUSY)], ids=["another user's", "mounted"]
)
def test_file_that_cannot_be_replaced_is_written_in_place(tmp_path, monkeypatch, step, code):
    (path := tmp_path / "f").write_text("old")
    inode = path.stat().st_ino
    monkeypatch.setattr(os, step, failing(code))
    save(path, b"new")
    assert (path.read_text(), path.stat().st_ino, list(tmp_path.iterdir())) == ("new", inode, [path])


def test_full_disk_leaves_a_linked_file_whole(tmp_path, monkeypatch):
    (path := tmp_path / "f").write_text("old")
    os.link(path, tmp_path / "link")
    monkeypatch.setattr(os, "posix_fallocate", failing(errno.ENOSPC))
    with pytest.raises(OSError, match="No space"):
        save(path, b"longer")
    assert path.read_text() == "old"


@pytest.mark.trio
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("write", {"path": ".env", "content": "KEY=[redacted]\nDEBUG=1\n"}),
        ("write", {"path": ".env", "content": "KEY=[REDACTED]\n"}),
        ("edit", {"path": ".env", "old_string": "dummy", "new_string": "[redacted]"}),
        ("edit", {"path": ".env", "old_string": "0", "new_string": "1", "replace_all": True}),
        ("write", {"path": "copy", "content": "KEY=[redacted]\n"}),
        ("edit", {"path": ".env", "old_string": "KEY=[redacted]", "new_string": "K=[redacted]"}),
        ("edit", {"path": ".env", "old_string": "DEBUG=0", "new_string": "KEY=[redacted]"}),
        ("bash", {"command": "echo 'KEY=[redacted]' > .env"}),
        ("bash", {"command": r"sed -i 's/KEY=.*/KEY=\[redacted\]/' .env"}),
    ],
)
async def test_placeholder_cannot_replace_a_key_even_after_a_restart(rig, name, arguments):
    (path := rig.cwd / ".env").write_text(text := f"KEY={KEY}\nDEBUG=0\n")
    await use(rig, "read", path=".env")
    rig.reopen()
    assert "a secret" in await use(rig, name, **arguments)
    assert (path.read_text(), list(rig.cwd.iterdir()), rig.asked) == (text, [path], [])
    await use(rig, "edit", path=".env", old_string="DEBUG=0", new_string="DEBUG=1")
    assert path.read_text() == f"KEY={KEY}\nDEBUG=1\n"


@pytest.mark.trio
async def test_key_is_safe_though_this_conversation_never_read_it(rig):
    (path := rig.cwd / ".env").write_text(text := f"# [redacted]\nKEY={KEY}\n")
    await use(rig, "write", path=".env", content="KEY=[redacted]\n")
    assert path.read_text() == text


@pytest.mark.trio
async def test_key_can_be_removed_on_purpose_but_not_then_stood_in_for(rig):
    (path := rig.cwd / "app.py").write_text(f"key = '{KEY}'\n")
    await use(rig, "read", path="app.py")
    await use(rig, "write", path="app.py", content="key = from_environment()\n")
    await use(rig, "edit", path="app.py", old_string="from_environment()", new_string="'[redacted]'")
    assert path.read_text() == "key = from_environment()\n"


@pytest.mark.trio
async def test_same_word_is_ordinary_text_where_it_hides_no_key(rig):
    await use(rig, "write", path="log.py", content="MASK = '[redacted]'\n")
    assert await use(rig, "bash", command="grep -cF '[redacted]' log.py") == "1\n"
    await use(rig, "bash", command=f"echo {KEY}")
    await use(rig, "write", path="log.py", content="HIDDEN = '[redacted]'\n")
    assert (rig.cwd / "log.py").read_text() == "HIDDEN = '[redacted]'\n"
