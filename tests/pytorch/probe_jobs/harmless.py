"""Catch OOMs in many situations, and write what each left behind to the file that the argument names.

This also runs on Python 3.8, and without the probe.
"""

import collections
import functools
import gc
import json
import os
import signal
import sys
import threading
import time
import weakref

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

MIB = 2**20
results, records, calls = {}, [], []
if "gpuroom_probe.records" in sys.modules:
    sys.modules["gpuroom_probe.records"].listeners.append(records.append)


def mib(size, **options):
    return torch.empty(size * MIB // 4, device="cuda", **options)


def run_out():
    """Returns the calls of the job's own code that the OOM has caused."""
    calls.clear()
    try:
        mib(10**6)
    except torch.cuda.OutOfMemoryError:
        return calls[:]
    raise AssertionError("no OOM")


def check(function):
    """The function gets a line of its own for the OOM, and a new budget for searches."""
    records.clear()
    watcher = getattr(sys.modules.get("gpuroom_probe.install"), "_allocator", None)
    if hasattr(watcher, "_budget"):
        watcher._budget = type(watcher._budget)(time.monotonic())
    seen = function()
    ooms = [record for record in records if record["type"] == "oom"]
    results[function.__name__] = {"seen": seen, "oom": ooms[-1] if ooms else None}
    gc.collect()


def spy(name, result=None):
    def method(*arguments, **options):
        calls.append(name)
        return result

    return method


@check
def before_cuda():
    os.environ["CUDA_VISIBLE_DEVICES"] = "1"
    was_started, pid = torch.cuda.is_initialized(), os.fork()
    if pid == 0:
        os._exit(int(not mib(1).is_cuda))
    return [was_started, os.waitpid(pid, 0)[1], torch.cuda.mem_get_info()[1] // MIB]


@check
def statistics():
    mib(512)
    before = torch.cuda.memory_stats()
    run_out()
    keys = "allocated_bytes.all.peak", "allocation.all.allocated", "num_ooms"
    return [[torch.cuda.memory_stats()[key] - before[key] for key in keys], [t.name for t in threading.enumerate()]]


@check
def freed():
    def batches():
        batch = mib(64)
        yield weakref.ref(batch)
        del batch
        yield

    def calls_locals():
        tensor = None
        snapshot = locals()
        tensor = mib(8)
        run_out()
        return tensor is not None and snapshot["tensor"] is None

    gc.disable()
    start_bytes, local, cell, generator = torch.cuda.memory_allocated(), mib(128), mib(32), batches()
    references = [weakref.ref(local), weakref.ref(cell), next(generator)]
    run_out()
    (lambda: cell)()
    local = cell = None
    next(generator)
    seen = [[each() is None for each in references], torch.cuda.memory_allocated() - start_bytes, gc.isenabled()]
    gc.enable()
    kept_records = records[:]
    seen.append(calls_locals())
    records[:] = kept_records
    return seen


@check
def batch_size():
    model, size = nn.Sequential(*(nn.Linear(4096, 4096) for _ in range(4))).cuda(), 200_000
    while True:
        try:
            batch = torch.empty(size, 4096, device="cuda")
            loss = model(batch).sum()
            loss.backward()
            return [size, gc.isenabled()]
        except torch.cuda.OutOfMemoryError:
            batch = loss = None
            size = size * 9 // 10


@check
def hostile_objects():
    names = ["getattr", "getattribute", "hash", "eq", "len", "iter", "bool", "repr", "str", "getitem", "reversed"]
    spies = {f"__{name}__": spy(name) for name in [*names, "dir", "contains", "instancecheck", "subclasscheck"]}
    meta = type("Meta", (type,), spies)
    members = {**spies, "__class__": property(spy("class")), "size": property(spy("property"))}
    members.update(items=spy("items"), values=spy("values"), keys=spy("keys"))
    plain = meta("Plain", (), members)()
    object.__setattr__(plain, "tensor", mib(16))
    slotted = meta("Slotted", (), {**members, "__slots__": ("tensor", "unset"), "__dict__": property(spy("dict"))})()
    object.__setattr__(slotted, "tensor", mib(18))
    items = [mib(20)] * 3000
    held = [meta("Items", (base,), members)(items) for base in (list, tuple, collections.deque)]
    held += [meta("Items", (dict,), members)(enumerate(items)), meta("Items", (set,), members)(range(3000))]
    held += [weakref.proxy(plain), functools.partial(print, plain), meta("Error", (Exception,), members)()]
    held.append(meta("Module", (type(sys),), members)("hostile"))
    sys.modules["hostile"] = held[-1]
    seen = run_out()
    del sys.modules["hostile"]
    return seen


@check
def hostile_tensors():
    class WithFunction(torch.Tensor):
        __torch_function__ = classmethod(spy("function"))
        shape = grad_fn = is_cuda = grad = property(spy("property"))
        untyped_storage = spy("storage")

    class WithDispatch(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl
        __torch_dispatch__ = classmethod(spy("dispatch"))

    subclass = torch.Tensor._make_subclass(WithFunction, mib(16))
    wrapper = torch.Tensor._make_wrapper_subclass(
        WithDispatch, (4,), device="cuda", dispatch_sizes_strides_policy="sizes"
    )
    wrapper.inner = mib(32)
    odd = [nn.LazyLinear(4, device="cuda"), torch.empty(4, 4, device="cuda", layout=torch.sparse_coo)]
    odd.append(torch.empty(4, device="meta", requires_grad=True))
    return [run_out(), odd[0].has_uninitialized_params(), subclass is not None]


@check
def modes():
    class Functions(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            calls.append(function.__name__)
            return function(*args, **(kwargs or {}))

    class Operators(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            calls.append(function.__name__)
            return function(*args, **(kwargs or {}))

    held = mib(16)
    with Functions(), Operators():
        return [run_out(), held is not None]


@check
def hooks_and_checkpoints():
    def block(tensor):
        calls.append("computed again")
        return tensor.sin().sin()

    def unpack(packed):
        calls.append("unpack")
        return packed[0]

    weight = mib(16, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: [tensor.detach()], unpack):
        loss = weight.sin().sin().sum()
    for use_reentrant in (True, False):
        loss = loss + checkpoint(block, weight, use_reentrant=use_reentrant).sum()
    seen = run_out()
    loss.backward()
    return seen


@check
def private_data():
    class Fields(dict):
        def __init__(self, **fields):
            super().__init__(**fields)
            self.__dict__ = self

    by_name = {"secret-key": mib(16), 31337313: {"secret-inner": torch.tensor([42424242], device="cuda")}}
    fields, password = Fields(secret_field=mib(32)), "secret-value"
    run_out()
    return len(by_name) + len(fields) + len(password)


@check
def shared_storage():
    whole = mib(64)
    views = [whole[:10], whole.view(-1, 2), whole.detach()]
    model = nn.Sequential(nn.Linear(2048, 2048, bias=False), nn.Linear(2048, 2048, bias=False)).cuda()
    model[1].weight = model[0].weight
    run_out()
    return len(views)


@check
def traced():
    def trace(frame, event, argument):
        if frame.f_code.co_name == "work":
            calls.append([event, frame.f_lineno - frame.f_code.co_firstlineno])
        return trace

    def work():
        tensor = mib(16)
        run_out()
        return tensor.numel()

    sys.settrace(trace)
    size = work()
    kept = sys.gettrace() is trace
    sys.settrace(None)
    return [size, kept, calls[:]]


@check
def other_thread_in_a_debugger():
    paused, resume, seen = threading.Event(), threading.Event(), []

    def trace(frame, event, argument):
        if frame.f_code.co_name == "work":
            paused.set()
            resume.wait()

    def work(number):
        seen.append(number)

    thread = threading.Thread(target=lambda: (sys.settrace(trace), work(5)))
    thread.start()
    paused.wait()
    run_out()
    resume.set()
    thread.join()
    return seen


@check
def compiled():
    graphs = []

    def backend(graph, inputs):
        graphs.append(len(graph.graph.nodes))
        return torch._dynamo.lookup_backend("eager")(graph, inputs)

    @torch.compile(backend=backend)
    def grow(tensor):
        return tensor.sin().repeat(10**5)

    try:
        grow(mib(16))
    except torch.cuda.OutOfMemoryError:
        return graphs


@check
def finalizers():
    class Garbage:
        def __del__(self):
            threads.append(threading.get_ident())

    threads = []
    many = [[[index] for index in range(100)] for _ in range(100)]
    gc.collect()
    garbage = Garbage()
    garbage.cycle = garbage
    del garbage
    run_out()
    gc.collect()
    return [threads == [threading.get_ident()], len(many)]


@check
def deep_graph():
    total = torch.zeros(256, device="cuda", requires_grad=True)
    for _ in range(20_000):
        total = total.sin()
    return run_out()


@check
def millions_of_objects():
    class Trainer:
        pass

    gc.disable()
    data = [[[index] for index in range(1500)] for _ in range(1000)], set(range(10**6)), [{} for _ in range(10**6)]
    trainer = Trainer()
    trainer.state = Trainer()
    trainer.state.history = [[{"loss": mib(16)}] for _ in range(10)]
    seen = [run_out(), len(data)]
    gc.enable()
    return seen


@check
def signal_during_the_search():
    def on_signal(number, frame):
        raise TimeoutError

    def send_signal(record):
        if record["type"] == "oom":
            signal.pthread_kill(threading.main_thread().ident, signal.SIGALRM)
            time.sleep(0.2)

    signal.signal(signal.SIGALRM, on_signal)
    listeners = getattr(sys.modules.get("gpuroom_probe.records"), "listeners", [])
    listeners.append(send_signal)
    try:
        run_out()
        if len(listeners) == 1:  # There is no probe.
            signal.raise_signal(signal.SIGALRM)
    except TimeoutError:
        return "the job got its TimeoutError"
    finally:
        listeners.pop()


with open(sys.argv[1], "w") as file:
    json.dump(results, file)
