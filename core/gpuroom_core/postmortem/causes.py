"""The causes that a post-mortem can name. Each is more exact than its verdict, and has one sentence."""

from typing import Literal

from gpuroom_core.wire.values import Verdict

Cause = Literal[
    "leak",
    "spike",
    "refused",
    "squeezed",
    "crowded",
    "claim_taken",
    "too_big",
    "model_too_big",
    "did_not_fit",
    "fragmented",
    "own_limit",
    "own_processes",
    "bad_ordinal",
    "full_gpu",
    "gpu_not_given",
    "ranks_on_one_gpu",
    "finished",
    "finished_after_error",
    "other_error",
    "host_ram",
    "shared_memory",
    "killed",
    "stopped",
    "signalled",
    "never_ran",
    "broken_gpu",
    "faulty_program",
    "had_room",
    "error_not_seen",
    "end_not_observed",
    "full_but_level",
    "no_record",
]
MEMORY_VERDICTS = ("leak", "spike", "neighbour", "too_big")

CAUSES: dict[Cause, tuple[Verdict, str]] = {
    "leak": ("leak", "the job's memory rose steadily until no more was free"),
    "spike": ("spike", "the job's memory rose suddenly after a steady run"),
    "refused": ("spike", "after a steady run, the job asked for more GPU memory than was free"),
    "squeezed": ("neighbour", "another process grew or arrived, and took the memory that the job needed"),
    "crowded": ("neighbour", "other processes held the GPU memory that the job needed"),
    "claim_taken": ("neighbour", "another job did not keep to its claim, and took room that this job had claimed"),
    "too_big": ("too_big", "the job needs more memory than this GPU has"),
    "model_too_big": ("too_big", "the model, or its KV cache, needs more GPU memory than the job can have"),
    "did_not_fit": ("too_big", "the job ran out of GPU memory; with no recording, a leak or a spike is also possible"),
    "fragmented": (
        "too_big",
        "the job ran out of GPU memory through fragmentation: there was room, but not in one piece",
    ),
    "own_limit": (
        "too_big",
        "the job reached its own memory limit (its memory fraction), while the GPU still had room",
    ),
    "own_processes": ("too_big", "the job's own processes together need more memory than this GPU has"),
    "bad_ordinal": (
        "wrong_gpu",
        "the job asked for a GPU number that it cannot see, which has nothing to do with memory",
    ),
    "full_gpu": (
        "wrong_gpu",
        "the job seems to have opened a full GPU while others had room; libraries use GPU 0 unless it is hidden",
    ),
    "gpu_not_given": ("wrong_gpu", "the job used a GPU that it was not given, and that GPU had too little room"),
    "ranks_on_one_gpu": ("wrong_gpu", "several of the job's processes used the same GPU, and filled it together"),
    "finished": ("not_memory", "the job finished without an error"),
    "finished_after_error": (
        "not_memory",
        "the job exited with status 0 after an error: either it recovered, or a script hid the real status",
    ),
    "other_error": ("not_memory", "the job failed with an error that is not about GPU memory"),
    "host_ram": ("not_memory", "the job ran out of the host's RAM, not of GPU memory"),
    "shared_memory": ("not_memory", "the job ran out of shared memory (/dev/shm), not of GPU memory"),
    "killed": (
        "not_memory",
        "the job was killed (SIGKILL), which a full GPU does not do: the host's RAM ran out, or someone killed it",
    ),
    "stopped": ("not_memory", "the job was told to stop, by a person, a closed terminal or a scheduler"),
    "signalled": (
        "not_memory",
        "gpuroom sent {signal} because the GPU was nearly full, as --on-near-oom asks, and the job then ended",
    ),
    "never_ran": ("not_memory", "the command was not found or could not be run"),
    "broken_gpu": ("not_memory", "the GPU failed under the job"),
    "faulty_program": ("not_memory", "the driver reported a fault in a program on this GPU, not a lack of memory"),
    "had_room": ("not_memory", "the GPU had room when the job ended, though one large refused request would not show"),
    "error_not_seen": (
        "unknown",
        "the job failed, but the error that ended it was not seen, and its memory use shows no cause",
    ),
    "end_not_observed": ("unknown", "the job's end was not observed, because its GPU was not being read at that time"),
    "full_but_level": ("unknown", "the GPU was nearly full, but the recording does not show that this ended the job"),
    "no_record": ("unknown", "there is no recording of the job's memory, and no known error was seen"),
}
