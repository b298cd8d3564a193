"""The compiled part of the package. Use it through `opdock`."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias, final

_Path: TypeAlias = str | os.PathLike[str]

@final
class DType:
    """The type of a tensor's elements. `str` gives its name. An unknown one raises `ValueError`."""

    def __new__(cls, name: object) -> DType: ...

@final
class Device:
    """A device, such as `cuda:1`. `str` gives its name. An unknown one raises `ValueError`."""

    def __new__(cls, name: object) -> Device: ...

@final
class Tensor:
    """A tensor on any device. `numpy.from_dlpack` and `torch.from_dlpack` take it with no copy."""

    def __new__(cls, array: object) -> Tensor:
        """Shares the memory of any array. Raises `TypeError` for anything else."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]:
        """In elements."""

    @property
    def dtype(self) -> DType: ...
    @property
    def device(self) -> Device: ...
    @property
    def read_only(self) -> bool: ...
    def data_ptr(self) -> int:
        """The address of the first element."""

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

@final
class Function:
    """A function in any language."""

    release_gil: bool
    """Whether other threads run during a call. Turn it off for a short function."""

    def __new__(cls, callable: Callable[..., Any]) -> Function: ...
    def __call__(self, *args: Any) -> Any: ...
    @property
    def __name__(self) -> str: ...
    @property
    def __signature__(self) -> inspect.Signature: ...
    @property
    def origin(self) -> Module | Plugin | Literal["registry"] | None:
        """Where `__name__` finds it. `None` for a method, or for one that a call returned."""

@final
class Object:
    """An object of a library's type, with its fields and methods as attributes."""

    @property
    def __type_key__(self) -> str: ...
    def __getattr__(self, name: str) -> Any: ...
    def __setattr__(self, name: str, value: Any) -> None: ...

@final
class Type:
    """A library's type. Calling it makes an object, and its static methods are attributes.

    Raises `LookupError` if no type has the key.
    """

    def __new__(cls, key: str) -> Type: ...
    def __call__(self, *args: Any) -> Any: ...
    def __getattr__(self, name: str) -> Function: ...
    def __instancecheck__(self, object: object) -> bool: ...

@final
class Module:
    """Functions by name, as attributes or items. Its own attributes are dunders, to hide none."""

    @property
    def __file__(self) -> Path | None:
        """The absolute path that it was loaded from."""

    @property
    def __imports__(self) -> list[Module]: ...
    def __getattr__(self, name: str) -> Function: ...
    def __getitem__(self, name: str) -> Function: ...
    def __contains__(self, name: str) -> bool: ...

_Description: TypeAlias = tuple[tuple[int, ...], DType, Device]

@final
class Param:
    """An input or an output of an op."""

    @property
    def name(self) -> str: ...
    @property
    def doc(self) -> str: ...
    @property
    def type(
        self,
    ) -> Literal["tensor", "int", "float", "bool", "str", "dtype", "device", "seed", "object"]: ...
    @property
    def is_list(self) -> bool:
        """Whether it is a `list[...]` of scalars, or a variadic tensor."""

    @property
    def is_optional(self) -> bool:
        """Whether it may be `None`, which it is if left out without a default."""

    @property
    def is_written(self) -> bool:
        """Whether it is an output, or an input marked `mut`."""

    @property
    def on_cpu(self) -> bool:
        """Whether it is a tensor that is in main memory, whatever device the op runs on."""

    @property
    def condition(self) -> str | None:
        """When the op gives this output, if that follows from the inputs."""

    @property
    def has_default(self) -> bool:
        """Whether the caller may leave out this input."""

    @property
    def default(self) -> Any: ...
    @property
    def choices(self) -> list[str]:
        """The strings that it may be. Empty means any."""

    @property
    def dtypes(self) -> list[str]:
        """The dtypes that a tensor may have. Empty means any."""

    @property
    def dtype_variable(self) -> str | None:
        """The name that ties its dtype to other tensors', or that of a `dtype` parameter."""

@final
class Op:
    """A checked kernel. It takes its inputs and, optionally, its outputs, by position or name.

    It returns `None`, its one output, or a tuple, as the kind of array that it was given. A dtype
    or a device may be a string, or NumPy's or PyTorch's own. Raises `TypeError` or `ValueError` if
    the arguments do not fit the schema, and any error of the kernel.
    """

    release_gil: bool
    """Whether other threads run during a call. Turn it off for a short kernel."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    @property
    def __signature__(self) -> inspect.Signature: ...
    @property
    def name(self) -> str:
        """`plugin.op`."""

    @property
    def plugin(self) -> str:
        """Its plugin's name."""

    @property
    def version(self) -> str:
        """Its plugin's version."""

    @property
    def doc(self) -> str: ...
    @property
    def schema(self) -> str: ...
    @property
    def inputs(self) -> list[Param]: ...
    @property
    def outputs(self) -> list[Param]: ...
    @property
    def targets(self) -> list[str]:
        """Where its kernels apply, such as `cpu:float32:avx2`."""

    @property
    def backward(self) -> Op | None:
        """The op that computes its gradients."""

    @property
    def has_infer(self) -> bool:
        """Whether a function, which needs real sizes, describes its outputs."""

    @property
    def is_pure(self) -> bool:
        """Whether a compiler may drop and merge its calls."""

    @property
    def why_outputs_are_unknown(self) -> str | None: ...
    @property
    def bounds(self) -> list[tuple[str, str]]:
        """The sizes that the data decides, each with the expression that bounds it."""

    @property
    def may_copy(self) -> bool:
        """Whether it copies the tensors that its kernels cannot take as they are."""

    def without_copies(self) -> Op:
        """The same op, which refuses a call for which it would have to copy a tensor."""

    def infer(self, *args: Any, **kwargs: Any) -> list[_Description | None]:
        """Checks a call and describes its outputs. `(shape, dtype, device)` can stand for a tensor.

        An optional output that the call leaves out is `None`. Raises `TypeError` or `ValueError` if
        the arguments do not fit the schema.
        """

    def plan(self, *args: Any, **kwargs: Any) -> Plan:
        """Checks a call and picks its kernel, for many calls on tensors of the same layouts.

        Raises what `infer` does, and `NotImplementedError` if no kernel takes the call.
        """

    def infer_symbolic(self, inputs: Mapping[str, Sequence[str]]) -> list[list[str]]:
        """The outputs' sizes, such as `2 * batch`, from sizes that are numbers or symbols.

        An `int` parameter is given as one size. In the results, `/` rounds down. Raises `TypeError`
        for an unknown input, and `ValueError` if the sizes conflict or are too few.
        """

    def on(self, backend: Backend) -> Op:
        """The same op, run by a backend."""

    @property
    def backend(self) -> Backend | None: ...

@final
class Plan:
    """A call that has been checked as far as it can be without data. Call it with the tensors."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    @property
    def op(self) -> Op: ...
    @property
    def target(self) -> str:
        """The target of the kernel that it runs."""

    @property
    def outputs(self) -> list[_Description | None]: ...
    @property
    def workspace_bytes(self) -> int: ...
    @property
    def copies(self) -> list[str]:
        """The names of the tensors that each call copies."""

@final
class Namespace:
    """The ops that are installed now, as `opdock.ops.plugin.op`."""

    def __getattribute__(self, name: str) -> Any: ...

@final
class Plugin:
    """An installed plugin. It follows reloads and upgrades.

    Once it is uninstalled, whatever needs its build raises `LookupError`.
    """

    @property
    def name(self) -> str: ...
    @property
    def path(self) -> Path:
        """The absolute path of its pack, library or manifest."""

    @property
    def files(self) -> list[Path]:
        """Its manifest, if that is a file, and its libraries."""

    @property
    def version(self) -> str | None: ...
    @property
    def isolated(self) -> bool: ...
    @property
    def ops(self) -> list[Op]: ...
    @property
    def module(self) -> Module:
        """The main library of its current build."""

    def op(self, name: str) -> Op:
        """One op of its current build. Raises `LookupError` if it has none of this name."""

    def function(self, name: str) -> Function:
        """A function that follows reloads. Raises `AttributeError` if it has none of this name."""

    def hold(self) -> HeldBuild:
        """Its current build, for a request that must not change builds halfway."""

    def reload(self) -> None:
        """Swaps in the build on disk. Raises what `install` does, and then keeps the old one."""

    def uninstall(self) -> None:
        """Removes it with all that it registered."""

@final
class HeldBuild:
    """One build of a plugin, which stays as it is through upgrades."""

    @property
    def path(self) -> Path: ...
    @property
    def version(self) -> str | None: ...
    @property
    def sha256(self) -> str:
        """The hash that pins it: that of its pack, or else of its main library."""

    @property
    def ops(self) -> list[Op]: ...
    def op(self, name: str) -> Op: ...
    def function(self, name: str) -> Function: ...

@final
class Backend:
    """A device's driver. Its failures raise `RuntimeError`, or `MemoryError` if out of memory."""

    @property
    def name(self) -> str: ...
    @property
    def device(self) -> Device: ...
    def zeros(self, shape: Sequence[int], dtype: object = None) -> Tensor: ...
    def empty(self, shape: Sequence[int], dtype: object = None) -> Tensor:
        """A tensor whose elements are not set, for later work on the current stream."""

    def pinned(self, shape: Sequence[int], dtype: object = None) -> Tensor:
        """Zeros in main memory that the device copies quickly."""

    def upload(self, array: object) -> Tensor:
        """A packed copy on the device. Raises `ValueError` if the array is on another device."""

    def download(self, tensor: object) -> Tensor:
        """A packed copy in main memory. Raises `ValueError` if the tensor is on another device."""

    def start_download(self, tensor: object) -> Transfer:
        """Starts to copy a tensor into new pinned memory.

        Raises `ValueError` unless it is packed and on the device.
        """

    def copy(self, source: object, target: object) -> None:
        """Copies into a tensor of the same dtype and shape, in the current stream's order.

        Raises `ValueError` if the two differ in those or overlap, or if the target is read-only.
        """

    def synchronize(self) -> None:
        """Waits for the work on all of the device's streams."""

    def stream(self) -> Stream: ...
    def record(self) -> Event:
        """An event after the work that is on the current stream."""

    def capture(self, function: Callable[[], Any]) -> tuple[Any, Graph]:
        """Records the work that a function queues, and runs none of it.

        Raises `NotImplementedError` if the backend has no graphs.
        """

    def memory(self) -> dict[str, int]:
        """What its pool of memory holds and has done."""

    def empty_cache(self) -> None:
        """Waits for the device, and gives the pool's idle memory back to the driver."""

    def supports(self, op: Op) -> bool: ...
    def stats(self) -> dict[str, tuple[int, float]]:
        """The calls and the seconds of each op that has run here."""

@final
class Stream:
    """A queue of work on a device. `with stream:` makes it this thread's current one."""

    @property
    def handle(self) -> int: ...
    def synchronize(self) -> None: ...
    def spawn(self, function: Callable[[], Any]) -> tuple[Any, Event]:
        """Calls a function with this stream current, while the outer stream goes on."""

    def __enter__(self) -> Stream: ...
    def __exit__(self, *exception: object) -> None: ...

@final
class Event:
    """A point in a stream's work."""

    def wait(self) -> None:
        """Makes later work on the current stream wait for it."""

    def synchronize(self) -> None: ...
    def is_done(self) -> bool: ...

@final
class Transfer:
    """A copy to main memory that is under way."""

    def is_done(self) -> bool: ...
    def finish(self) -> Tensor: ...

@final
class Graph:
    """What `Backend.capture` has recorded."""

    def replay(self) -> None: ...

def load(path: _Path, *, sha256: str | None = None, private_copy: bool = False) -> Module:
    """Loads a library, which runs its code. A private copy lets the file be overwritten.

    Raises `OSError` if it cannot be loaded, `ValueError` if its hash is not `sha256`, and
    `RuntimeError` if it registers a name that is taken.
    """

def system_lib(prefix: str = "") -> Module:
    """The code that has registered itself under a prefix. Raises `LookupError` if there is none."""

def install(
    path: _Path,
    *,
    name: str | None = None,
    reloadable: bool = False,
    sha256: str | None = None,
    replace: bool = False,
    allow_breaking: bool = False,
    check: Callable[[HeldBuild], object] | None = None,
    isolated: bool | None = None,
    timeout: float | None = None,
    workers: int | None = None,
    memory_limit: int | None = None,
    with_libraries: Sequence[_Path] = ...,
) -> Plugin:
    """Installs a pack, a library or a `.toml` manifest. The hash is the pack's or the library's.

    With `replace`, it takes the place of the plugin of the same name, unless it would break
    callers and `allow_breaking` is false. `check` gets the new build first, and refuses it by
    raising or by returning false.

    An isolated plugin runs in up to `workers` processes, where a crash is a `RuntimeError` of that
    call. One that takes over `timeout` seconds, 60 by default, is a `TimeoutError`.

    Raises what `load` does, `ValueError` if the manifest or an option is invalid, the name is taken
    or callers would break, and `AssertionError` if `check` returns false.
    """

def share(arrays: object) -> Any:
    """Copies an array to shared memory, from which isolated ops read it with no further copy.

    The arrays of a list or a dict go there together, and come back in one. Raises `TypeError` for
    what is no array, and `ValueError` for one that is not on the CPU.
    """

def plugin(name: str) -> Plugin:
    """The installed plugin of this name. Raises `LookupError` if there is none."""

def plugins() -> list[Plugin]:
    """Every installed plugin."""

def get_op(name: str) -> Op:
    """The op named `plugin.op`. Raises `LookupError` if there is none."""

def list_ops() -> list[str]:
    """The name of every op."""

def get_function(name: str) -> Function:
    """The global function of this name. Raises `LookupError` if there is none."""

def list_functions() -> list[str]:
    """The name of every global function."""

def set_function(name: str, function: Callable[..., Any], doc: str, replace: bool) -> None: ...
def unregister(name: str) -> bool:
    """Removes a global function, and says whether it was there."""

def backend(
    config: str, *, cpu_fallback: bool = False, profiling: bool = False, check_ranges: bool = False
) -> Backend:
    """Creates a backend from `name[:options]`, such as `opencl:0` or `auto`.

    Raises `LookupError` for an unknown name, `ValueError` for a bad option, and `RuntimeError` if
    its driver cannot start.
    """

def backends() -> list[str]:
    """The names of the backends that are built in or on disk."""

def build(
    inputs: Sequence[_Path] | dict[str, str],
    flags: Sequence[str],
    link_flags: Sequence[str],
    includes: Sequence[_Path],
    tvm_ffi: _Path | None,
) -> Path: ...
def include_dir() -> Path: ...
def cache_folder(name: str) -> Path:
    """A folder in the cache that is private to the user, or else an `OSError`."""

class File:
    """A library's file as it was when it was loaded."""

    @property
    def path(self) -> Path: ...
    @property
    def size(self) -> int: ...
    def sha256(self) -> str: ...
    def contents(self) -> bytes: ...

class Library:
    """A library that has been loaded."""

    @property
    def file(self) -> File: ...
    @property
    def parts(self) -> list[tuple[str, File]]: ...
    def sha256_of_dependency(self, name: str) -> str | None: ...

def compute_shapes(
    op: Op,
    inputs: Mapping[str, Sequence[str]],
    symbols: dict[str, Any],
    operators: dict[str, Callable[[Any, Any], Any]],
) -> list[list[Any]]: ...
def given_outputs(op: Op, inputs: Sequence[Any]) -> list[bool] | None: ...
def torch_connect(path: str) -> None: ...
def torch_schema(op: Op, names: Sequence[str]) -> str: ...
def torch_check_room(more: int) -> None: ...
def torch_implement(namespace: str, name: str, op: Op, current: Callable[[], Op]) -> None: ...
def torch_exception(text: str) -> BaseException | None: ...
def xla_capsules() -> dict[str, object]: ...
def onnx_refusal(op: Op) -> str | None: ...
def onnx_offering(ops: Sequence[Op], body: Callable[[], None]) -> None: ...
def library_of_module(module: Module) -> Library | None: ...
def library_of_global(function: Function) -> Library | None: ...
def build_of_plugin(
    name: str, op: Op | None = None
) -> tuple[tuple[Path, bytes] | None, list[Library]]: ...
def load_received(path: _Path) -> tuple[Module, Library]: ...
def install_received(
    path: _Path, name: str, places: dict[Path, Path] | None, replace: bool
) -> None: ...
def record_metrics() -> None: ...
def read_metrics() -> list[tuple[str, list[tuple[str, str]], float]]: ...
def is_source(path: _Path) -> bool: ...
def check_script() -> str: ...
def check(
    plugin: _Path, ops: Sequence[str] | None, choices: Mapping[str, object]
) -> list[tuple[str, int, list[str], str, tuple[str, str, Path | None, str | None] | None]]: ...
def runtime() -> Literal["opdock", "tvm_ffi"]:
    """Whose runtime this process uses."""

def run_command(interpreter: Sequence[str], arguments: Sequence[str]) -> int: ...

ops: Namespace
__version__: str

def set_python(pytorch: Path | None, packages: Sequence[str]) -> None: ...
def stands_in_for_pytorch() -> bool: ...
