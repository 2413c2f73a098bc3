"""What this adapter needs of Dynamo's internals. It is imported only while Dynamo is tracing.

Dynamo does not read a primitive's code, so it guards nothing that the code reads. No public API
adds a guard, or tells what the traced function has changed so far.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo import variables
from torch._dynamo.guards import install_guard
from torch._dynamo.source import GlobalStateSource
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables.functions import FunctoolsPartialVariable
from torch._dynamo.variables.misc import CellVariable
from torch._dynamo.variables.tensor import SymNodeVariable
from torch._guards import Guard

_HOLD_OBJECTS = (
    variables.UserFunctionVariable,
    FunctoolsPartialVariable,
    variables.UserDefinedObjectVariable,
    variables.UserDefinedClassVariable,
    variables.NNModuleVariable,
)
_REASON = ["False  # What a primitive of interop reads has changed."]


def _output() -> Any:
    return InstructionTranslator.current_tx().output


def may_break_graph() -> bool:
    """False under `fullgraph=True`, `error_on_graph_break` and a strict export."""
    translator = InstructionTranslator.current_tx()
    return not (translator.one_graph or translator.output.current_tx.error_on_graph_break)


def in_subgraph() -> bool:
    """Whether it is tracing a function for an operator, such as `torch.cond` or a checkpoint."""
    return _output().current_tracer.parent is not None


def pin(local: str, is_like: Callable[[Any, Any], bool]) -> None:
    """Have the graph serve only for the present value of a variable of the traced function.

    A number in a closure gets a guard on its value, and an object from outside one of `is_like`.
    """
    output, seen = _output(), dict[int, Any]()
    effects = output.side_effects

    def check(builder: Any, guard: Guard) -> None:
        traced = builder.get(guard)
        manager = builder.get_guard_manager(guard)
        manager.add_lambda_guard(lambda value: is_like(traced, value), _REASON, None)

    def visit(variable: Any) -> None:
        variable = variable.realize()
        if isinstance(variable, _HOLD_OBJECTS) and variable.source is not None:
            install_guard(variable.source.make_guard(check))
        elif isinstance(variable, variables.ConstDictVariable):
            variable.install_dict_keys_match_guard()  # Dynamo guards only those that it sees used.
        elif isinstance(variable, CellVariable):
            contents = effects.load_cell(variable).realize()
            if isinstance(contents, SymNodeVariable):
                effects.store_cell(variable, variables.ConstantVariable(contents.evaluate_expr()))
            variables.VariableTracker.visit(visit, contents, seen)

    variables.VariableTracker.visit(visit, output.current_tx.symbolic_locals[local], seen)


def guard_graph(make_test: Callable[[list[Any]], Callable[[], bool]]) -> None:
    """Have the graph serve only while a test holds. That is made once the graph has been compiled,
    from the NumPy arrays that it edits."""
    edited: list[Any] = []
    _output().add_graph_finalizer(lambda module: edited.extend(_edited_arrays(module.graph)))

    def check(builder: Any, guard: Guard) -> None:
        holds = make_test(edited)
        builder.guard_manager.root.add_lambda_guard(lambda _: holds(), _REASON, None)

    install_guard(Guard(GlobalStateSource(), check))


def pending_edits() -> tuple[list[Any], list[Any]]:
    """The objects and the NumPy arrays that the traced function has changed.

    The real ones change only when the graph has run.
    """
    output = _output()
    effects = output.side_effects
    tracked = ((value, effects.id_to_variable.get(id(value))) for value in effects.keepalive)
    objects = [value for value, variable in tracked if variable and effects.is_modified(variable)]
    objects += [vars(value) for value in objects if inspect.ismodule(value)]
    if output.root_tx.symbolic_globals:
        objects.append(output.root_tx.f_globals)
    return objects, _edited_arrays(output.graph)


def _edited_arrays(graph: torch.fx.Graph) -> list[Any]:
    inputs = (node.meta.get("grapharg") for node in graph.find_nodes(op="placeholder"))
    edited = [arg.example for arg in inputs if arg and arg.is_tensor and arg.fake_tensor._version]
    return [x.numpy(force=True) for x in edited if _is_numpys(x)]


def _is_numpys(x: Any) -> bool:
    return type(x) is torch.Tensor and x.is_cpu and not x.untyped_storage().resizable()
