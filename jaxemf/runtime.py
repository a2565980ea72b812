"""How work meets the machine: compiled kernels, and where their arrays lie."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax._src.xla_bridge import backends_are_initialized
from jax.extend.core import get_opaque_trace_state
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxemf import limits
from jaxemf.errors import ForkError, SettingError

T = TypeVar("T")

# Option names change between versions, so they are kept in this one place.
_CPU_OPTIONS = {
    # At the default level LLVM unrolls a row gather into scalar moves.
    "xla_backend_optimization_level": 2,
    "xla_cpu_prefer_vector_width": 512,
    # XLA would split small operations and hand them between its own threads, at 3× the cost.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
# Work on plain arrays is done at once, even under `jit`. Unlike `ensure_compile_time_eval`, this
# does not also run a kernel's constant parts one operation at a time.
untraced = jax.core.eval_context
with untraced():
    _UNTRACED = get_opaque_trace_state()


_forked = False


def _after_fork() -> None:
    global _forked
    _forked = _forked or backends_are_initialized()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def can_compute() -> bool:
    """False in the fork of a process that had started JAX: its threads stayed in the parent."""
    return not _forked


def require_jax() -> None:
    """Fail at once where a call to JAX would hang."""
    if _forked:
        raise ForkError(
            "this call needs JAX, which cannot run in a process that was forked after JAX had "
            "started. Start workers with multiprocessing's 'spawn' method, or load the model in "
            "each worker (with gunicorn, leave out preload_app)."
        )


def on_cpu() -> bool:
    """Whether JAX computes on the CPU by default."""
    return jax.default_backend() == "cpu"


class Profile(NamedTuple):
    """All that differs between a CPU, which wants steps that stay in cache, and an accelerator."""

    threaded: bool  # Python threads share small steps; else an epoch or a batch is one program
    selects_on_host: bool  # NumPy finds the largest entries faster than `top_k`
    sparse_tiles: bool  # a thin tile is faster as a list of its entries
    tile_height: int  # rows of a dense tile in a product
    panel_bytes: int  # of a dense slice of a product's right-hand side
    link_run: int  # entries of a sparse graph that a loss reads at a time
    solver_tile: int  # ratings in one step of a solver
    tallied: float  # ratings that suffice for the history's loss, which costs a third of an epoch
    score_block: int  # scores that a list is selected from at a time
    host_scores: float  # NumPy is done with this many before a kernel would have compiled
    dot_precision: Any  # of row-by-row dot products; on a CPU, asking takes a slower routine
    unrolled_width: int | None  # LLVM unrolls the gather of rows this wide, unless it is guarded


CPU = Profile(
    threaded=True, selects_on_host=True, sparse_tiles=True, tile_height=256, panel_bytes=2**25,
    link_run=512, solver_tile=512, tallied=2**16, score_block=2**20, host_scores=np.inf,
    dot_precision=None, unrolled_width=32 if jax.__version_info__ >= (0, 12) else None,
)  # fmt: skip
ACCELERATOR = Profile(
    threaded=False, selects_on_host=False, sparse_tiles=False, tile_height=4096, panel_bytes=2**30,
    link_run=2**20, solver_tile=2**15, tallied=np.inf, score_block=2**28, host_scores=2**24,
    dot_precision="highest", unrolled_width=None,
)  # fmt: skip


def profile() -> Profile:
    """The profile of the default device."""
    return CPU if on_cpu() else ACCELERATOR


def tracing() -> bool:
    """Whether the caller runs under `jit`, `vmap` or `grad`, and so cannot use threads."""
    return get_opaque_trace_state() != _UNTRACED


class Kernel:
    """A pure function, compiled on first call with the options that suit the device.

    Compiler options and donation apply only to an outermost `jit`, so a call from traced code
    goes without them.
    """

    def __init__(self, pure: Callable[..., Any], **jit_options: Any) -> None:
        self.pure, self.jit_options = pure, jit_options
        self.options: dict[str, Any] = {}
        functools.update_wrapper(self, pure)

    @functools.cached_property
    def compiled(self) -> Any:
        chosen = os.environ.get("XLA_FLAGS", "")  # what the user sets there stands
        self.options = {k: v for k, v in _CPU_OPTIONS.items() if on_cpu() and k not in chosen}
        return jax.jit(self.pure, compiler_options=self.options or None, **self.jit_options)

    @functools.cached_property
    def nested(self) -> Any:
        kept = {name: value for name, value in self.jit_options.items() if "donate" not in name}
        return jax.jit(self.pure, **kept)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        require_jax()
        try:
            return (self.nested if tracing() else self.compiled)(*args, **kwargs)
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            # The options only buy speed, and XLA refuses one that it has retired.
            retired = [name for name in self.options if name in str(error)]
            if not retired:
                raise
        for name in retired:
            _CPU_OPTIONS.pop(name, None)
        self.__dict__.pop("compiled", None)
        return self(*args, **kwargs)


def kernel(**jit_options: Any) -> Callable[[Callable[..., Any]], Kernel]:
    """Decorate a function as a `Kernel`; takes the keywords of `jax.jit`."""
    return functools.partial(Kernel, **jit_options)


def repeat(step: Callable[[T], T], carry: T, times: int) -> T:
    """Apply `step` so many times: in one loop of the program if traced, and else in Python."""
    if tracing():
        return jax.lax.scan(lambda carry, _: (step(carry), None), carry, length=times)[0]
    return functools.reduce(lambda carry, _: step(carry), range(times), carry)


def repeat_while(more: Callable[[T], Any], step: Callable[[T], T], carry: T) -> T:
    """`repeat`, for as long as `more(carry)`. It cannot be differentiated."""
    if tracing():
        return jax.lax.while_loop(more, step, carry)
    while more(carry):
        carry = step(carry)
    return carry


def check_mesh(mesh: Any) -> None:
    """Refuse anything but None or a mesh that this process takes part in."""
    if mesh is None:
        return
    remedy = "For every device, pass jax.sharding.Mesh(jax.devices(), 'devices')."
    if not isinstance(mesh, Mesh):
        raise SettingError(f"mesh must be a jax.sharding.Mesh, not {mesh!r}. {remedy}")
    devices = mesh.devices.ravel().tolist()
    if jax.process_index() not in [getattr(device, "process_index", None) for device in devices]:
        raise SettingError(f"mesh holds no device of this process: {devices}. {remedy}")
    if len(set(devices)) < len(devices):
        raise SettingError(f"mesh holds a device twice: {devices}. {remedy}")


@contextlib.contextmanager
def own_mesh() -> Iterator[None]:
    """Set aside a caller's `jax.set_mesh`, whose axes would clash with the solvers'."""
    require_jax()
    with jax.set_mesh(None):
        yield


def place(tables: T, mesh: Mesh | None, split: bool = False) -> T:
    """Put every table on the default device, or on a mesh: whole on each, or `split` by rows."""
    require_jax()
    if mesh is None:
        return jax.device_put(tables)
    sharding = NamedSharding(mesh, PartitionSpec(mesh.axis_names) if split else PartitionSpec())

    def put(table: Any) -> jax.Array:
        if isinstance(table, jax.Array) and table.sharding == sharding:
            return table
        # `device_put` would gather every process's whole table, to compare them.
        return jax.make_array_from_callback(
            np.shape(table), sharding, np.asarray(table).__getitem__
        )

    return jax.tree.map(put, tables)


def free_memory() -> int:
    """Bytes still free on the default device."""
    stats = jax.local_devices()[0].memory_stats() or {}
    if "bytes_limit" in stats:
        return stats["bytes_limit"] - stats["bytes_in_use"]
    return limits.available_memory()
