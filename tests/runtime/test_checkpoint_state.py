"""State comes back from a checkpoint as from torch.save, or is refused by name when it is saved."""

import enum
import io
import json
import re
import sys
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from torch import nn

from amlstack_runtime import _blocks
from amlstack_runtime.checkpoints import CheckpointError, Checkpoints
from amlstack_runtime.state import Snapshot, from_bytes
from tests.runtime.describing import described

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # torch's, on features in beta
Pair = namedtuple("Pair", "left right")


class Best(NamedTuple):
    score: object


class Phase(enum.IntEnum):
    WARM_UP = 1
    DECAY = 2


class Mode(enum.Enum):
    FAST = "fast"


class Holder:
    def __init__(self, state=None):
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


def through_torch(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


DTYPES = "bool uint8 int8 int16 uint16 int32 int64 uint64 float16 bfloat16 float32 float64"
DTYPES += " complex32 complex64 complex128 float8_e4m3fn float8_e5m2"


@st.composite
def dense_tensors(draw):
    """A tensor, and a view of it."""
    shape = draw(st.lists(st.integers(0, 3), max_size=4))
    dtype = getattr(torch, draw(st.sampled_from(DTYPES.split())))
    base = torch.arange(int(np.prod(shape))).reshape(shape).float().to(dtype)
    views = [
        lambda: base,
        base.detach,
        lambda: base.permute(draw(st.permutations(range(len(shape))))),
        lambda: base.expand(2, *shape),
        lambda: base.flatten()[1::2],
        lambda: nn.Parameter(base, requires_grad=dtype.is_floating_point),
    ]
    return [base, draw(st.sampled_from(views))()]


EYE = torch.eye(4)
plain = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(st.sampled_from('a"\\\0é\udc80😀')),
    st.binary(),
    st.complex_numbers(allow_nan=False),
    st.sampled_from([*Phase, *Mode, torch.bfloat16, torch.device("cuda:1"), torch.Size([2, 0])]),
    st.sampled_from([range(1, 9, 2), Path("a/b"), np.float64(0.1), np.int8(3), np.str_("a")]),
)
keys = plain | st.tuples(plain, plain) | st.frozensets(plain, max_size=2)
numpy_arrays = arrays.arrays(
    arrays.scalar_dtypes() | arrays.byte_string_dtypes() | arrays.unicode_string_dtypes(),
    arrays.array_shapes(min_dims=0, min_side=0, max_side=3),
)
leaves = st.one_of(
    keys,
    dense_tensors(),
    numpy_arrays,
    numpy_arrays.map(np.transpose),
    numpy_arrays.filter(np.size).map(lambda array: array.flat[0]),
    st.binary().map(bytearray),
    st.sets(keys, max_size=3),
)


def containers(values):
    lists, dicts = st.lists(values, max_size=3), st.dictionaries(keys, values, max_size=3)
    return st.one_of(
        lists,
        lists.map(tuple),
        st.builds(deque, lists, st.none() | st.integers(0, 5)),
        dicts,
        dicts.map(OrderedDict),
        dicts.map(Counter),
        st.builds(defaultdict, st.sampled_from([None, int, float, list, set, Counter]), dicts),
        st.builds(Pair, values, values),
        st.builds(Best, values),
        values.map(lambda value: [value, value]),
    )


@settings(max_examples=200)
@given(st.recursive(leaves, containers, max_leaves=6))
@example(defaultdict(list, a=[1]))
@example(Pair(1, 2))
@example(np.zeros((0, 3)))
@example([np.array(1.5), np.longdouble(1) / 3, np.ones(2, [("a", "i2"), ("b", "f4", 2)])])
@example([np.array([[{}, None]]), np.array([[1], [1, 2]], object), np.array(["a", "bc"], "T")])
@example([float("nan"), -0.0, 1 << 20000, np.dtype("float32"), slice(1, None)])
@example([EYE.to_sparse(), EYE.to_sparse_csr(), EYE.to_sparse_csc(), EYE.to_sparse_bsr((2, 2))])
@example(torch.sparse_coo_tensor([[1, 1]], [2.0, 3.0], [4], check_invariants=True))
@example({"torch": torch.__version__})
@example([nn.Buffer(EYE), torch.ones(2, requires_grad=True)])
@example([nn.InstanceNorm1d(2).state_dict(), nn.UninitializedParameter()])
def test_any_state_comes_back_as_from_torch_save(state):
    assert described(from_bytes(Snapshot(state).to_bytes())) == described(through_torch(state))


def test_a_view_that_changes_the_sign_keeps_its_values():
    conjugate = torch.tensor([1 + 2j]).conj()
    loaded = from_bytes(Snapshot([conjugate, conjugate.imag]).to_bytes())
    assert [each.item() for each in loaded] == [1 - 2j, -2]


def test_a_history_of_numpy_numbers_takes_little_room():
    assert len(Snapshot(list(np.arange(1000.0))).to_bytes()) < 60_000


def test_a_snapshot_is_a_copy():
    state = [torch.zeros(2), np.zeros(2), bytearray(2), [0]]
    expected, snapshot = described(state), Snapshot(state)
    for value in state:
        value[0] = 1
    assert described(from_bytes(snapshot.to_bytes())) == expected


def test_blocks_cross_chunks_and_a_smaller_state_reuses_the_memory(monkeypatch):
    monkeypatch.setattr(_blocks, "_CHUNK_BYTES", 16)
    monkeypatch.setattr(_blocks, "_SMALL_BYTES", 8)
    memory = _blocks.HostMemory()
    for state in ([b"abc", torch.arange(9), torch.empty(0), torch.ones(5)], [torch.arange(2.0)]):
        data = Snapshot(state, memory).to_bytes()
        assert described(from_bytes(data)) == described(state)
    assert safetensors.torch.load(data)["0"].view(torch.float32).tolist() == [0, 1]


def test_a_restored_tensor_can_be_resized():
    assert len(from_bytes(Snapshot(torch.ones(2)).to_bytes()).resize_(100)) == 100


@pytest.mark.parametrize("can_pin", [True, False])
def test_copies_from_a_gpu_are_queued_into_pinned_memory_and_waited_for_once(monkeypatch, can_pin):
    """Copy two storages from a pretended GPU, and check which CUDA calls are made in which order.

    That is all that a test can show without a GPU.
    """
    monkeypatch.setattr(_blocks, "_CHUNK_BYTES", 4)
    calls, empty, copy, gpu = [], torch.empty, torch.Tensor.copy_, torch.device("cuda", 3)

    class OnGpu(torch.UntypedStorage):
        device = gpu

    def empty_without_cuda(size, *, dtype, device, pin_memory=False):
        if pin_memory:
            calls.append("pin")
            if not can_pin:
                raise RuntimeError("CUDA error: out of memory")
        return empty(size, dtype=dtype)

    def recorded_copy(target, source, non_blocking):
        calls.append(("queue" if non_blocking else "copy", len(source)))
        return copy(target, source)

    monkeypatch.setattr(torch, "empty", empty_without_cuda)
    monkeypatch.setattr(torch.Tensor, "copy_", recorded_copy)
    monkeypatch.setattr(torch.cuda, "device", lambda each: nullcontext(calls.append(("on", each))))
    monkeypatch.setattr(
        torch.cuda,
        "current_stream",
        lambda each: SimpleNamespace(synchronize=lambda: calls.append(("wait", each))),
    )
    memory = _blocks.HostMemory()
    memory.append(OnGpu([1, 2, 3])), memory.append(OnGpu([4, 5, 6])), memory.wait()
    pin = [("on", gpu), "pin"]
    assert calls == [*pin, ("queue", 3), ("queue", 1), *pin, ("queue", 2), ("wait", gpu)]
    assert list(b"".join(memory.pieces())) == [1, 2, 3, 4, 5, 6]


def containing_itself():
    loop = []
    loop.append(loop)
    return loop


@pytest.mark.parametrize(
    ("value", "named"),
    [
        (type("Config", (dict,), {})(), "Config"),
        (type("Rows", (list,), {})(), "Rows"),
        (type("Shape", (tuple,), {})(), "Shape"),
        (type("Name", (str,), {})(), "Name"),
        (type("Score", (np.float64,), {})(), "Score"),
        (EYE.as_subclass(type("Image", (torch.Tensor,), {})), "Image"),
        (namedtuple("Nowhere", "a")(1), "Nowhere"),
        (re.IGNORECASE | re.DOTALL, "RegexFlag"),
        (defaultdict(lambda: 1), "defaultdict"),
        (np.ma.array([1], mask=[True]), "MaskedArray"),
        (np.zeros(1, [("a", object)]), "array"),
        (torch.empty(1, device="meta"), "meta"),
        (torch.nested.nested_tensor([EYE]), "nested"),
        (torch.Generator(), "Generator"),
        (print, "builtin_function"),
        (containing_itself(), "contains itself"),
    ],
    ids=lambda value: value if type(value) is str else "",
)
def test_what_can_not_come_back_is_refused_at_the_first_save_by_name(tmp_path, value, named):
    with (
        Checkpoints(tmp_path, {"tracker": Holder({"best": [0, value]})}) as checkpoints,
        pytest.raises(
            CheckpointError, match=rf"^parts\['tracker'\]\['best'\]\[1\].*{named}"
        ) as refused,
    ):
        checkpoints.save()
    assert isinstance(refused.value, TypeError)  # as the release raised
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "node",
    [
        {"named tuple": ["this", "Pair", ["a"], [1]]},
        {"named tuple": ["builtins", "print", ["a"], [1]]},
        {"named tuple": [__name__, "Pair", ["right", "left"], [1, 2]]},
        {"enum": ["builtins", "print", "a"]},
        {"enum": [__name__, "Phase", "GONE"]},
        {"defaultdict": ["print", []]},
        {"constant": ["manual_seed"]},
        {"print": [1]},
    ],
)
def test_a_name_in_the_file_is_never_imported_or_called(capsys, node):
    (key,) = safetensors.torch.load(Snapshot(None).to_bytes())
    structure = torch.tensor(list(json.dumps(node).encode()), dtype=torch.uint8)
    with pytest.raises(CheckpointError):
        from_bytes(safetensors.torch.save({key: structure}))
    assert (capsys.readouterr().out, "this" in sys.modules) == ("", False)
