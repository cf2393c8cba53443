import pytest

from gpuroom_core.postmortem.failure_log import read_exception, read_failure
from gpuroom_core.units import GIB
from gpuroom_core.wire.failure import SourceLine

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 24.00 GiB"
FRAMES = """\
Traceback (most recent call last):
  File "/home/ada/train.py", line 30, in <module>
    main()
  File "/home/ada/train.py", line 14, in main
    loss = model(batch)
           ^^^^^^^^^^^^
  File "/srv/env/lib/python3.11/site-packages/torch/nn/modules/module.py", line 9, in _call_impl
    raise torch.cuda.OutOfMemoryError("CUDA out of memory")
"""
USERS_LINE = SourceLine("/home/ada/train.py", 14, "main", "loss = model(batch)")
OUTER = 'Traceback (most recent call last):\n  File "/home/ada/start.py", line 3, in <module>\n    start()\n'
NODE = """Graph execution error:

Detected at node dense/MatMul defined at (most recent call last):
  File "/home/ada/model.py", line 8, in call

  File "/srv/env/lib/python3.11/site-packages/keras/src/layers/core/dense.py", line 9, in call

failed to allocate memory
\t [[{{node dense/MatMul}}]]
Hint: If you want to see a list of allocated tensors when OOM happens, add an option.
"""
TENSORFLOW = "tensorflow.python.framework.errors_impl.ResourceExhaustedError"


def read(log):
    return read_failure(log.splitlines(keepends=True))


@pytest.mark.parametrize(
    "prefix",
    [
        "",
        "[rank0]: ",
        "[default0]:[rank0]: ",
        " 3: ",
        "2026-03-02T10:14:07.101Z ",
        "[2026-03-02 10:14:07] ",
        "\x1b[36m(Worker pid=1)\x1b[0m ",
        "(EngineCore pid=1) ERROR 03-02 10:14:07 [core.py:9] ",
        "trainer-1  | ",
        "2026-03-02 10:14:07,101 | ERROR | stderr | ",
    ],
)
@pytest.mark.parametrize(("exception", "kind"), [(OOM, "gpu_oom"), ("KeyError: 'labels'", "other_error")])
@pytest.mark.parametrize("rewrite", [str, str.lstrip], ids=["indented", "pasted"])
def test_the_innermost_line_of_the_user_is_named(prefix, exception, kind, rewrite):
    failure = read_failure(f"{prefix}{rewrite(line)}\r\n" for line in (FRAMES + exception).splitlines())

    assert (failure.kind, failure.quote, failure.location) == (kind, exception, USERS_LINE)


@pytest.mark.parametrize(
    "file",
    [
        "/usr/lib/python3/dist-packages/numpy/core.py",
        "/usr/lib/python3.11/runpy.py",
        "C:\\Python311\\Lib\\runpy.py",
        "<frozen runpy>",
        "<eval_with_key>.3",
        "/tmp/torchinductor_ada/ab/cabc.py",
        "/tmp/__autograph_generated_file1.py",
        "/srv/env/bin/torchrun",
        "cupy/cuda/memory.pyx",
    ],
)
def test_other_peoples_code_is_not_named(file):
    assert read(f'{FRAMES}  File "{file}", line 1, in run\n    go()\n{OOM}').location == USERS_LINE


@pytest.mark.parametrize("exception", ["StopIteration", "triton.runtime.errors.OutOfResources: shared memory"])
def test_an_exception_can_have_any_name(exception):
    assert read(FRAMES + exception).quote == exception


def test_a_traceback_can_start_on_the_line_of_a_progress_bar():
    bar = "\r 10%|#  | 1/10 [00:01<00:09, 1.0it/s]\r 20%|## | 2/10 [00:02<00:08, 1.0it/s]"

    assert read_failure([bar + FRAMES + OOM]) == read(FRAMES + OOM)


def test_the_lines_of_two_ranks_can_alternate():
    first = [f"[rank3]: {line}" for line in (FRAMES + OOM).splitlines()]
    second = [f"[rank1]: {line}" for line in (FRAMES.replace("14", "15") + OOM).splitlines()]
    failure = read_failure(line for pair in zip(first, second, strict=True) for line in pair)

    assert (failure.rank, failure.location) == (3, USERS_LINE)


@pytest.mark.parametrize(("exception", "kind"), [(OOM, "gpu_oom"), ("KeyError: 'labels'", "other_error")])
@pytest.mark.parametrize(
    ("name", "start", "rank"),
    [
        (
            "torch.multiprocessing.spawn.ProcessRaisedException",
            "\n\n-- Process 2 terminated with the following error:\n",
            2,
        ),
        ("RuntimeError", "Caught RuntimeError in DataLoader worker process 0.\nOriginal ", None),
    ],
)
def test_a_traceback_inside_a_message_is_the_cause(name, start, rank, exception, kind):
    message = start + FRAMES + exception

    for failure in (read(f"{OUTER}{name}: {message}"), read_exception(name, message)):
        assert (failure.kind, failure.quote, failure.location, failure.rank) == (kind, exception, USERS_LINE, rank)


def test_tensorflow_names_the_line_that_defined_the_operation():
    for failure in (read(f"{OUTER}{TENSORFLOW}: {NODE}"), read_exception(TENSORFLOW, NODE)):
        assert (failure.kind, failure.source, failure.location.label) == ("gpu_oom", "TensorFlow", "model.py:8")
        assert not failure.survived_oom


def test_jaxs_note_on_its_frames_is_no_error():
    failure = read(
        "jax.errors.SimplifiedTraceback: For simplicity, JAX has removed its internal frames.\n\n"
        f"The above exception was the direct cause of the following exception:\n\n{FRAMES}"
        "jaxlib._jax.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 4096 bytes."
    )

    assert (failure.kind, failure.source, failure.location) == ("gpu_oom", "JAX", USERS_LINE)


@pytest.mark.parametrize(
    "frames",
    [
        "╭─── Traceback (most recent call last) ───╮\n│ /home/ada/train.py:14 in main │\n"
        "│   13 │ note = 'CUDA error: out of memory' │\n│ ❱ 14 │ loss = model(batch)   │\n╰───╯\n",
        "KeyError      Traceback (most recent call last)\nFile /home/ada/train.py:14, in main()\n"
        "     13 note = 'CUDA error: out of memory'\n---> 14 loss = model(batch)\n\n",
    ],
    ids=["Rich", "IPython"],
)
def test_decorated_tracebacks_are_read(frames):
    failure = read(frames + "KeyError: 'labels'")

    assert (failure.kind, failure.location) == ("other_error", USERS_LINE)


@pytest.mark.parametrize(
    ("name", "message", "kind", "source"),
    [
        ("torch.OutOfMemoryError", "", "gpu_oom", "PyTorch"),
        ("XlaRuntimeError", "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8 bytes.", "gpu_oom", "JAX"),
        # JAX 0.10.2 raises this on the CPU.
        ("jax.errors.JaxRuntimeError", "RESOURCE_EXHAUSTED: Out of memory allocating 8 bytes.", "host_ram", "JAX"),
        ("jax.errors.JaxRuntimeError", "INVALID_ARGUMENT: wrong shape", "other_error", "Python"),
        ("RuntimeError", "The step failed:\nCUDA error: out of memory", "gpu_oom", "CUDA"),
        ("KeyError", "'CUDA out of memory'", "other_error", "Python"),
        ("KeyboardInterrupt", "", "stopped", "Python"),
        ("builtins.MemoryError", "", "host_ram", "Python"),
        ("Halt", "many\n" * 500, "other_error", "Python"),
        ("", "", "other_error", "Python"),
    ],
    ids=lambda value: value[:20],
)
def test_an_exception_always_gives_a_failure(name, message, kind, source):
    failure = read_exception(name, message)

    assert (failure.kind, failure.source) == (kind, source)


def test_an_exceptions_figures_are_read():
    assert read_exception(*OOM.split(": ", 1)).requested_bytes == 2 * GIB
