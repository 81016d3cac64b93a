import trio

from support.puppets import on_mock_clock
from turnkeeper.daemon.system.side_tasks import keep_running


@on_mock_clock
async def test_task_is_started_again_after_each_failure(caplog):
    async def task(starts):
        starts.append(round(trio.current_time(), 3))
        if len(starts) < 4:
            raise ValueError("a bug")

    await keep_running("The task", task, starts := [])
    assert starts == [0, 0.1, 0.3, 0.7] and caplog.text.count("The task failed") == 3
