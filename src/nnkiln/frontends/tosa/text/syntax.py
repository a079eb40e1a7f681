"""MLIR's operations and regions, in whichever form they are written, as one kind of tree."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from nnkiln.errors import Unsupported
from nnkiln.frontends.tosa.model import Tensor, Type
from nnkiln.frontends.tosa.text.attributes import AttributeParser, FunctionType
from nnkiln.frontends.tosa.text.scanner import NAME, SyntaxFault

RETURNS = ("return", "func.return", "std.return", "tosa.yield")

_VALUE = re.compile(r"%[\w$.-]+(?:#[0-9]{1,9})?", re.ASCII)
_LABEL = re.compile(r"\^[\w$.-]+", re.ASCII)
_COUNT = re.compile(r"[0-9]{1,4}")
_CLAUSE = re.compile(r"(?!loc\b)\w+[(<]")
_ONE_RESULT = re.compile(r"%[\w$.-]+(?:#[0-9]+)?\s*(?::\s*[0-9]+\s*)?=")
_VISIBILITY = re.compile(r"(?:public|private|nested)\b")


@dataclass
class Region:
    arguments: list[Tensor] = field(default_factory=list)
    statements: list[Statement] = field(default_factory=list)


@dataclass
class Statement:
    """An operation as MLIR's generic form would have it."""

    name: str
    position: int
    results: list[str]
    operands: list[str] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    regions: list[Region] = field(default_factory=list)
    type: FunctionType = field(default_factory=lambda: FunctionType((), ()))


class Parser(AttributeParser):
    def file(self) -> list[Statement]:
        statements = []
        while not self.at_end:
            if self.peek("{-#"):  # resources, which have been read already
                self.bracketed()
            elif not self.accept_alias_definition():
                statements.append(self._statement())
        return statements

    def _value(self) -> str:
        """The first of several results has two spellings."""
        return self.take(_VALUE, "a value such as %0").removesuffix("#0")

    def _values(self) -> list[str]:
        values: list[str] = []
        while self.peek("%") and (not self.sees(_ONE_RESULT) or values):
            values.append(self._value())
            if not self.accept(","):
                break
        return values

    def _results(self) -> list[str]:
        names: list[str] = []
        while self.accept(",") if names else self.peek("%"):
            name = self._value()
            count = int(self.take(_COUNT, "a number of results")) if self.accept(":") else 1
            names += [name, *(f"{name}#{index}" for index in range(1, count))]
            if len(names) > len(self.text):
                raise self.error("there are more results than the file has types")
        if names:
            self.expect("=")
        return names

    def _statement(self) -> Statement:
        start = self.position
        results = self._results()
        is_generic = self.peek('"')
        statement = Statement(self.name("an operation"), start, results)
        with self.nested():
            if is_generic:
                self._generic(statement)
            elif statement.name in ("module", "builtin.module"):
                self._module(statement)
            elif statement.name in ("func", "func.func", "builtin.func"):
                self._function(statement)
            elif statement.name in RETURNS:
                self._return(statement)
            elif statement.name in ("tosa.cond_if", "tosa.while_loop"):
                self._control(statement)
            elif statement.name == "tosa.variable":
                self._variable(statement)
            elif "." in statement.name and not statement.name.startswith("tosa."):
                self._foreign(statement)
            else:
                self._short(statement)
        self.accept_location()
        count = len(statement.type.outputs)
        if len(results) != count:
            raise self.error(f"it names {len(results)} results, but its type has {count}", start)
        return statement

    def _accept_attributes(self, statement: Statement) -> None:
        start = self.position
        for name, value in self.dictionary().items() if self.peek("{") else ():
            self.add_entry(statement.attributes, name, value, start)

    def _generic(self, statement: Statement) -> None:
        statement.operands = self.items("(", self._value)
        if self.accept("<"):
            self._accept_attributes(statement)
            self.expect(">")
        if self.peek("("):
            statement.regions = self.items("(", self._region)
        self._accept_attributes(statement)
        self._signature(statement)

    def _signature(self, statement: Statement) -> None:
        self.expect(":")
        start = self.position
        statement.type = self.function_type()
        count, typed = len(statement.operands), len(statement.type.inputs)
        if count != typed:
            raise self.error(f"it has {count} operands, but types for {typed}", start)

    def _short(self, statement: Statement) -> None:
        """`tosa.name %a, %b name(value) mode<NAME> {name = value} : (types) -> types`."""
        if self.accept("@"):
            statement.attributes["name"] = self.name("a symbol")
            self.accept(",")
        statement.operands = self.items("(", self._value) if self.peek("(") else self._values()
        while self.sees(_CLAUSE):
            start = self.position
            name = self.take(NAME, "an attribute's name")
            opener, closer = "()" if self.peek("(") else "<>"
            self.expect(opener)
            self.add_entry(statement.attributes, name, self.attribute(), start)
            self.expect(closer)
        self._accept_attributes(statement)
        start = self.position
        self.expect(":")
        if self.peek("("):
            self.move_to(start)
            self._signature(statement)
        elif statement.results:  # variables, and other dialects, give one type
            statement.type = FunctionType((), (self.type(),))
        else:
            statement.type = FunctionType((self.type(),), ())

    def _foreign(self, statement: Statement) -> None:
        """Each dialect has a syntax of its own. Where it is like TOSA's, reading can go on."""
        try:
            self._short(statement)
        except SyntaxFault:
            line = self.line(statement.position)
            raise Unsupported(f"{statement.name} (line {line}): it is no TOSA operator") from None

    def _return(self, statement: Statement) -> None:
        statement.operands = self._values()
        for index in range(len(statement.operands)):
            self.expect("," if index else ":")
            self.type()

    def _module(self, statement: Statement) -> None:
        statement.name = "builtin.module"
        if self.accept("@"):
            self.name("the module's name")
        if self.accept("attributes"):
            self._accept_attributes(statement)
        statement.regions = [self._region()]

    def _function(self, statement: Statement) -> None:
        def annotated() -> tuple[Type, dict[str, Any]]:
            pair = self.type(), self.dictionary() if self.peek("{") else {}
            self.accept_location()
            return pair

        def parameter() -> tuple[Type, dict[str, Any]]:
            if name := self.match(_VALUE):
                names.append(name)
                self.expect(":")
            return annotated()

        statement.name = "func.func"
        names: list[str] = []
        visibility = self.match(_VISIBILITY) or "public"
        self.expect("@")
        name = self.name("the function's name")
        inputs, outputs = self.items("(", parameter), []
        if self.accept("->"):
            outputs = self.items("(", annotated) if self.peek("(") else [(self.type(), {})]
        if self.accept("attributes"):
            self._accept_attributes(statement)
        type = FunctionType(tuple(t for t, _ in inputs), tuple(t for t, _ in outputs))
        statement.attributes |= {
            "sym_name": name,
            "sym_visibility": visibility,
            "function_type": type,
            "arg_attrs": tuple(attributes for _, attributes in inputs),
            "res_attrs": tuple(attributes for _, attributes in outputs),
        }
        if self.peek("{") and not self.peek("{-#"):
            statement.regions = [self._region(list(map(Tensor, names, type.inputs)))]

    def _control(self, statement: Statement) -> None:
        """`%condition (%inner = %outer) : types {...} else {...}`, and a loop likewise."""

        def binding() -> tuple[str, str]:
            inner = self._value()
            self.expect("=")
            return inner, self._value()

        is_branch = statement.name == "tosa.cond_if"
        statement.operands = [self._value()] if is_branch else []
        bindings = self.items("(", binding) if self.peek("(") else []
        statement.operands += [outer for _, outer in bindings]
        if self.accept(":") and is_branch:
            self.type()
        if self.peek("("):
            statement.type = self.function_type()
        elif self.accept("->"):
            statement.type = FunctionType((), self.result_types())
        arguments = list(map(Tensor, (inner for inner, _ in bindings), statement.type.inputs))
        statement.regions = [self._region(arguments)]
        if self.accept("else" if is_branch else "do"):
            statement.regions.append(self._region(arguments))
        if self.accept("attributes") or is_branch:
            self._accept_attributes(statement)

    def _variable(self, statement: Statement) -> None:
        """`@name = value`, or `@name : type`."""
        self.expect("@")
        statement.attributes["sym_name"] = self.name("the variable's name")
        self._accept_attributes(statement)
        if self.accept("="):
            statement.attributes["initial_value"] = self.attribute()
        else:
            self.expect(":")
            statement.attributes["type"] = self.type()

    def _argument(self) -> Tensor:
        name = self._value()
        self.expect(":")
        tensor = Tensor(name, self.type())
        self.accept_location()
        return tensor

    def _region(self, arguments: list[Tensor] | None = None) -> Region:
        self.expect("{")
        region = Region(arguments or [])
        if self.match(_LABEL):
            region.arguments = self.items("(", self._argument) if self.peek("(") else []
            self.expect(":")
        while not self.accept("}"):
            region.statements.append(self._statement())
        return region
