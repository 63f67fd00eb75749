"""Activations and arithmetic."""

from collections.abc import Callable, Sequence
from random import Random
from typing import Any

import numpy as np

from .kind import Kind, Params, Shape, Spelling, Value, broadcast, require

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "gt": ">", "ge": ">=", "lt": "<", "le": "<="}
_FUNCTIONS: dict[str, Any] = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
_FUNCTIONS |= {"maximum": np.maximum, "minimum": np.minimum}
_MARGIN = 0.5


def _made_positive(x: Value, operand: str) -> tuple[np.ndarray, str]:
    return (x.sample, operand) if x.positive else (abs(x.sample) + _MARGIN, f"({operand}.abs() + {_MARGIN})")


class Unary(Kind):
    """`function` need only be near enough to tell the range of the result. `options` are its further arguments."""

    def __init__(
        self, name: str, weight: float, function: Callable[..., Any], forms: str = "", options: Sequence[Any] = ((),)
    ) -> None:
        super().__init__(name, weight)
        self.function, self.options = function, options
        self.forms = forms.split("|") if forms else [f"torch.{name}(@)", f"@.{name}()"]

    def draw(self, rng: Random, x: Value) -> Params:
        return {"arguments": list(arguments)} if (arguments := rng.choice(self.options)) else {}

    def operand(self, x: Value) -> tuple[np.ndarray, str]:
        return x.sample, "{0}"

    def sample(self, p: Params, noise: np.ndarray, *xs: Value) -> np.ndarray:
        return self.function(self.operand(xs[0])[0], *p.get("arguments", ()))

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        return [form.format(*p.get("arguments", ())).replace("@", self.operand(xs[0])[1]) for form in self.forms]


class OfPositive(Unary):
    def operand(self, x: Value) -> tuple[np.ndarray, str]:
        return _made_positive(x, "{0}")


class Prelu(Kind):
    ranks = (2, 3, 4, 4, 4)

    def draw(self, rng: Random, x: Value) -> Params:
        return {"per_channel": rng.random() < 0.7}

    def sample(self, p: Params, noise: np.ndarray, *xs: Value) -> np.ndarray:
        return np.maximum(xs[0].sample, xs[0].sample / 4)

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        return [f"nn.PReLU({xs[0].shape[1] if p['per_channel'] else ''})"]


class _Broadcasting(Kind):
    arities = (2,)

    def partner(self, rng: Random, p: Params, x: Value) -> Shape:
        if rng.random() < 0.6:
            return x.shape
        return tuple(rng.choice((n, 1)) for n in x.shape)[rng.choice((0, 0, rng.randrange(x.rank))) :]

    def shape(self, p: Params, *xs: Value) -> Shape:
        return broadcast(xs[0].shape, xs[1].shape)


class Binary(_Broadcasting):
    def _second(self, x: Value) -> tuple[np.ndarray, str]:
        return _made_positive(x, "{1}") if self.name == "div" else (x.sample, "{1}")

    def sample(self, p: Params, noise: np.ndarray, *xs: Value) -> np.ndarray:
        return _FUNCTIONS[self.name](xs[0].sample, self._second(xs[1])[0])

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        second = self._second(xs[1])[1]
        infix = [f"{{0}} {_SYMBOLS[self.name]} {second}"] if self.name in _SYMBOLS else []
        return [*infix, f"torch.{self.name}({{0}}, {second})", f"{{0}}.{self.name}({second})"]


class WithConstant(Kind):
    """Arithmetic with a learnt tensor: a whole one, or one that is broadcast along the last axes."""

    def draw(self, rng: Random, x: Value) -> Params:
        return {"axis": -rng.randint(1, x.rank), "whole": rng.random() < 0.3}

    def sample(self, p: Params, noise: np.ndarray, *xs: Value) -> np.ndarray:
        xs[0].along(p["axis"])
        return _FUNCTIONS[self.name[:3]](xs[0].sample, 1 + noise / 4)

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        first, *rest = xs[0].shape[p["axis"] :]
        sizes = (first, *(n if p["whole"] else 1 for n in rest))
        constant, symbol = f"nn.Parameter(torch.rand({sizes}) + 0.5)", _SYMBOLS[self.name[:3]]
        return [(constant, f"{{0}} {symbol} {{layer}}"), (constant, f"{{layer}} {symbol} {{0}}")]


class Where(_Broadcasting):
    def draw(self, rng: Random, x: Value) -> Params:
        return {"test": rng.choice(("gt", "ge", "lt", "le"))}

    def sample(self, p: Params, noise: np.ndarray, *xs: Value) -> np.ndarray:
        a, b = (x.sample for x in xs)
        require(0.2 < np.mean(a > 0) < 0.8, a.all())
        return np.where(a > 0 if p["test"][0] == "g" else a < 0, a, b)

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        return [
            f"torch.where({{0}} {_SYMBOLS[p['test']]} 0, {{0}}, {{1}})",
            f"{{0}}.where({{0}}.{p['test']}(0), {{1}})",
        ]


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(x / 2)) / 2


def _gate(x: np.ndarray) -> np.ndarray:
    return np.clip(x / 6 + 0.5, 0, 1)


def _within(limit: float, function: Callable[..., Any]) -> Callable[..., Any]:
    """Past the limit, eight bits cannot follow the function."""

    def limited(x: np.ndarray) -> Any:
        require(abs(x).max() <= limit)
        return function(x)

    return limited


_NUMBERS = [(n,) for n in (-3.0, -0.5, 0.1, 0.5, 2, 3.0, 10.0)]
_BOUNDS = ((-1.0, 1.0), (0.0, 1.0), (-0.5, 2.0), (0.25, 4.0), (-3.0, -0.25))
KINDS = (
    Unary("relu", 4, lambda x: x.clip(0), "F.relu(@)|nn.ReLU()|@.relu()|torch.relu(@)"),
    Unary("relu6", 1, lambda x: x.clip(0, 6), "F.relu6(@)|nn.ReLU6()"),
    Unary("clamp", 1.2, np.clip, "@.clamp({}, {})|nn.Hardtanh({}, {})|torch.clamp(@, {}, {})", _BOUNDS),
    Unary("clamp_min", 0.3, np.maximum, "@.clamp(min={})|@.clamp_min({})", _NUMBERS),
    Unary(
        "leaky_relu",
        1,
        lambda x, slope: np.maximum(x, slope * x),
        "F.leaky_relu(@, {})|nn.LeakyReLU({})",
        [(0.01,), (0.1,), (0.2,), (0.5,)],
    ),
    Unary("elu", 0.5, lambda x, a: np.where(x > 0, x, a * np.expm1(x)), "F.elu(@, {})|nn.ELU({})", [(1.0,), (0.5,)]),
    Unary("gelu", 0.8, lambda x: x * _sigmoid(1.7 * x), 'F.gelu(@)|nn.GELU()|F.gelu(@, approximate="tanh")'),
    Unary("silu", 0.8, lambda x: x * _sigmoid(x), "F.silu(@)|nn.SiLU()|@ * @.sigmoid()"),
    Unary("mish", 0.2, lambda x: x * np.tanh(np.logaddexp(0, x)), "F.mish(@)|nn.Mish()"),
    Unary("softplus", 0.3, lambda x: np.logaddexp(0, x), "F.softplus(@)|nn.Softplus()"),
    Unary("sigmoid", 1.5, _sigmoid, "torch.sigmoid(@)|nn.Sigmoid()|@.sigmoid()"),
    Unary("tanh", 1.2, np.tanh, "torch.tanh(@)|nn.Tanh()|@.tanh()"),
    Unary("hardswish", 0.8, lambda x: x * _gate(x), "F.hardswish(@)|nn.Hardswish()"),
    Unary("hardsigmoid", 0.5, _gate, "F.hardsigmoid(@)|nn.Hardsigmoid()"),
    Unary("abs", 0.5, np.abs),
    Unary("neg", 0.5, np.negative, "-@|torch.neg(@)|@.neg()"),
    Unary("exp", 0.5, _within(4, np.exp)),
    Unary("pow", 0.5, np.power, "@ ** {}|torch.pow(@, {})|@.pow({})", [(2,), (2,), (3,)]),
    Unary("erf", 0.25, np.tanh),
    Unary("sin", 0.25, _within(10, np.sin)),
    Unary("cos", 0.25, _within(10, np.cos)),
    *(Unary(name, 0.25, getattr(np, name)) for name in ("sign", "floor", "ceil")),
    OfPositive("log", 0.4, np.log),
    OfPositive("sqrt", 0.4, np.sqrt),
    OfPositive("rsqrt", 0.3, lambda x: x**-0.5),
    OfPositive("reciprocal", 0.3, np.reciprocal, "torch.reciprocal(@)|@.reciprocal()|1 / @"),
    Unary("add_scalar", 0.7, np.add, "@ + {}|{} + @|@.add({})", _NUMBERS),
    Unary("mul_scalar", 0.8, np.multiply, "@ * {}|{} * @|@.mul({})", _NUMBERS),
    Unary("div_scalar", 0.3, np.divide, "@ / {}|@.div({})", _NUMBERS),
    Unary("rsub_scalar", 0.3, lambda x, n: n - x, "{} - @|torch.rsub(@, {})", _NUMBERS),
    *(Prelu("prelu", 0.7), Where("where", 0.4), WithConstant("add_constant", 0.7), WithConstant("mul_constant", 0.7)),
    *(Binary("add", 5), Binary("sub", 2), Binary("mul", 3), Binary("div", 0.8)),
    *(Binary("maximum", 1), Binary("minimum", 0.8)),
)
