"""The public interface as text, with a line for each name, member and flag.

To accept an addition: python tests/public_interface.py > tests/public_interface.txt
A line that a release has had may gain parameters, and must otherwise stay.
"""

import enum
import importlib
import inspect
import pkgutil

import click

import nnkiln.compat
from nnkiln.cli import main

MODULES = ["nnkiln", "nnkiln.quant", "nnkiln.nnapi", "nnkiln.primitives", "nnkiln.compat"] + [
    f"nnkiln.compat.{module.name}"
    for module in pkgutil.iter_modules(nnkiln.compat.__path__)
    if not module.name.startswith("_")
]
# Users are handed these, but never import them.
HANDED = {
    "nnkiln.exporting.files": ["Exported"],
    "nnkiln.runtime.bursts.burst": ["Burst"],
    "nnkiln.runtime.jobs.job": ["Timing"],
    "nnkiln.runtime.registry": ["Capability"],
    "nnkiln.runtime.reports": ["ModelInfo", "Stats"],
}
# Users never make these, so their constructors may change.
MADE_BY_NNKILN = {
    "nnkiln.Job",
    "nnkiln.Model",
    "nnkiln.compat.tflite.SignatureRunner",
    "nnkiln.nnapi.Burst",
    "nnkiln.nnapi.Execution",
    "nnkiln.nnapi.PreparedModel",
    *(name for names in HANDED.values() for name in names),
}
PROTOCOLS = {"__await__", "__call__", "__enter__", "__getitem__", "__iter__", "__len__"}


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").startswith("nnkiln")


def parameters(function):
    """Without annotations, which Python's versions print differently."""
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls") and not parameter.name.startswith("_")
    ]
    return str(inspect.Signature(bare))


def class_lines(name, kind):
    if issubclass(kind, enum.Enum):
        yield from (f"{name}.{key} = {member.value!r}" for key, member in kind.__members__.items())
        return
    takes_arguments = inspect.isfunction(kind.__init__) and name not in MADE_BY_NNKILN
    errors = [base.__name__ for base in kind.__bases__ if issubclass(base, BaseException)]
    yield (
        name
        + (parameters(kind.__init__) if takes_arguments else "")
        + "".join(f" is {error}" for error in errors)
    )
    members = {}
    for base in filter(is_ours, reversed(kind.__mro__)):
        members |= dict.fromkeys(inspect.get_annotations(base)) | dict(vars(base))
    for key, member in sorted(members.items()):
        if key in PROTOCOLS or not (key.startswith("_") or key == "after_fork"):  # a hook of ours
            is_method = inspect.isfunction(function := getattr(member, "__func__", member))
            yield f"{name}.{key}{parameters(function) if is_method else ''}"


def lines_of(name, thing):
    if inspect.isclass(thing):
        yield from class_lines(name, thing)
    else:
        yield name + (parameters(thing) if callable(thing) else "")


def command_lines(name, command):
    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    yield " ".join([name, *("ARGUMENT" + "..." * (p.nargs < 0) for p in arguments)])
    for option in sorted(set(command.params) - set(arguments), key=lambda option: option.opts[-1]):
        value = "|".join(getattr(option.type, "choices", ["VALUE"])) + "..." * option.multiple
        yield " ".join([name, "/".join(option.opts), *([] if option.is_flag else [value])])
    for word, subcommand in sorted(getattr(command, "commands", {}).items()):
        yield from command_lines(f"{name} {word}", subcommand)


def interface():
    for module in map(importlib.import_module, MODULES):
        own = [key for key, thing in vars(module).items() if is_defined_in(module, key, thing)]
        for key in sorted(getattr(module, "__all__", own)):
            yield from lines_of(f"{module.__name__}.{key}", getattr(module, key))
    for path, names in HANDED.items():
        for name in names:
            yield from lines_of(name, getattr(importlib.import_module(path), name))
    yield from command_lines("$ nnkiln", main)


def is_defined_in(module, key, thing):
    owner = getattr(thing, "__self__", thing)
    return not key.startswith("_") and getattr(owner, "__module__", None) == module.__name__


if __name__ == "__main__":
    print(*interface(), sep="\n")
