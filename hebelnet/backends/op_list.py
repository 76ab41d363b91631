"""The op list: a pass through a network, written down as products, reductions, maps and gathers.

To see the lists of a run, set the logger "hebelnet.ops" to DEBUG.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from hebelnet.backends.lazy import Array, ColumnIndex, Noise, Shape
from hebelnet.backends.trace import Trace, broadcast

Kind = Literal[
    "map",
    "product",
    "reduction",
    "gather",
    "scatter",
    "batch_rows",
    "add_slices",
    "fused",
    "sparse_product",
    "pack",
    "transpose",
]
log = logging.getLogger("hebelnet.ops")


@dataclass(frozen=True, eq=False)
class Intermediate:
    """The result of a product or reduction. It gets memory only if no pass fuses it away."""

    shape: Shape


class Op(NamedTuple):
    """One entry of the list.

    | kind       | operands      | computes                                         |
    | map        |               | outputs = formula(inputs), element by element    |
    | product    | a, b          | a @ b                                            |
    | reduction  | a, and b      | the rows of a, or of a * b, added up             |
    | gather     | source, index | see `Ops.take_rows`                              |
    | scatter    | values, index | see `Ops.add_rows`                               |
    | batch_rows | plan          | see `Ops.batch_rows`                             |
    | add_slices | slices        | each model's consecutive matrices, added up      |
    | fused      |               | its `body`, in one kernel                        |

    These take the three arrays of a `Sparse` first:

    | sparse_product | and b       | that matrix @ b     |
    | pack           | and present | see `Ops.pack`      |
    | transpose      |             | see `Ops.transpose` |

    A product or reduction that is fused with a map has that map's formula as its epilogue. Its own
    result is then the `Intermediate` among the inputs. If it has more models than its operands,
    its sum is cut into so many slices for each, which `add_slices` then adds up.
    """

    kind: Kind
    operands: tuple[Array, ...]
    outputs: tuple[Array, ...]
    formula: Trace | None = None
    inputs: tuple[Any, ...] = ()  # arrays, floats, `Noise`, `ColumnIndex` or `Intermediate`
    in_place: bool = False  # whether the outputs are arrays that were there before
    tile: Any = None  # on a GPU, how the work is cut into blocks
    body: tuple["Op", ...] = ()
    rows: Array = None  # the index of `Ops.map_rows`; those of -1 are skipped

    @property
    def shape(self) -> Shape:
        if not self.formula:
            return tuple(self.outputs[0].shape)
        arrays = (x for x in (*self.inputs, *self.outputs) if hasattr(x, "shape"))
        return broadcast([x.shape for x in arrays if not self.is_indexed(x)])

    def is_indexed(self, x: Any) -> bool:
        """Whether the op uses those rows of x that `rows` names."""
        return self.rows is not None and self.in_place and any(x is y for y in self.outputs)

    @property
    def slices(self) -> int:
        """Of a product's or reduction's sum."""
        return self.shape[0] // max(map(len, self.operands))

    @property
    def reads(self) -> list[Array]:
        inputs = [x.key if isinstance(x, Noise) else x for x in self.inputs]
        inputs += [self.rows] * (self.rows is not None)
        return [*self.operands, *(x for x in inputs if not isinstance(x, float | ColumnIndex))]


def allocation(x: Array) -> int:
    """A number that is the same for all views of one array's memory."""
    base = getattr(x, "base", None)
    return id(x if base is None else base)


def as_text(groups: Sequence[Sequence[Op]], names: Mapping[int, str]) -> str:
    """A line for each op, and a blank one between groups.

    `names` are by `allocation`. Other arrays are numbered as they come.
    """
    numbered: dict[int, str] = {}

    def name(x: Array) -> str:
        if isinstance(x, Noise | ColumnIndex):
            return "noise" if isinstance(x, Noise) else "column"
        key = allocation(x)
        text = names.get(key) or numbered.setdefault(key, f"v{len(numbered)}")
        transposed = hasattr(x, "strides") and min(x.shape[1:]) > 1 and x.strides[1] < x.strides[2]
        return text + ".T" * transposed

    def call(function: str, args: Sequence[Any]) -> str:
        return f"{function}({', '.join(dict.fromkeys(map(name, args)))})"

    def line(op: Op) -> str:
        if op.body:
            return "\n".join([f"fully fused  [{op.tile}]", *(f"    {line(x)}" for x in op.body)])
        stages = [] if op.kind == "map" else [call(op.kind, op.operands)]
        if op.formula:
            hidden = (float, Intermediate) if stages else float
            stages.append(
                call(op.formula.name, [x for x in op.inputs if not isinstance(x, hidden)])
            )
        shape = "x".join(map(str, op.shape[op.shape[0] == 1 :]))
        outputs = ", ".join(dict.fromkeys(map(name, op.outputs)))
        outputs += f" in rows {name(op.rows)}" if op.is_indexed(op.outputs[0]) else ""
        tile = f"  [{op.tile}]" if op.tile else ""
        return f"{shape:>9}  {outputs} = {' | '.join(stages)}{tile}"

    return "\n\n".join("\n".join(map(line, ops)) for ops in groups)


def show(title: str, groups: Sequence[Sequence[Op]], names: Mapping[int, str]) -> None:
    if any(groups) and log.isEnabledFor(logging.DEBUG):
        log.debug("%s\n%s", title, as_text(groups, names))
