from support.daemon import Daemon
from support.worktrees import start


def test_time_limit_spares_a_finished_turn_whose_checkpoint_is_slow(tmp_path, repository):
    (repository.path / ".git/info/attributes").write_text("slow.txt filter=slow\n")
    repository.git("config", "filter.slow.clean", "sleep 2.5; cat")
    with Daemon(tmp_path / "daemon", turn_timeout=2) as daemon:
        session = start(daemon, repository)
        ended = session.ended(session.start(["file", "slow.txt", "new"], ["say", "."]))
        assert ended["outcome"] == "completed" and ended["time"] - session.wait("turn.started")["time"] > 2
