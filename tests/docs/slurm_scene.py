"""A simulated Slurm cluster, for the pages about jobs and usage."""

from docs.scenes import Scene
from gpuroom_core.wire.report import JobExit
from support.scheduled import FINISHED, given, process_of, slurm_job


class SlurmCluster(Scene):
    """Three hours, in which one job uses two of its four GPUs, one uses its GPU well, and one dies of a leak."""

    def __init__(self, lab, tell):
        super().__init__(lab, tell)
        story = tell()
        wasteful = slurm_job(4821, "speech", name="finetune", node_count=2)
        good, leaking = slurm_job(4822, "vision", "analyst"), slurm_job(4823, "vision", "analyst")
        for number, node in enumerate(("node1", "node2")):
            rank = process_of(wasteful, 41977 + number, 9216, 1200, 7200, local_rank=0)
            turn = (wasteful, 0, 7200, FINISHED)
            story.add(node, given(turn, processes=[rank]), given(turn))
        dies = process_of(leaking, 52209, lambda at: 9900 + 80 * at, end=901)
        story.add(
            "node3",
            given((good,), processes=[process_of(good, 52208, 66000)]),
            given((leaking, 0, 901, JobExit(exit_status=1)), processes=[dies]),
        )
        story.run(930, step_s=5)
        story.run(3 * 3600 - 930, step_s=30)
        lab.env["GPUROOM_URL"] = story.settings.own_url
