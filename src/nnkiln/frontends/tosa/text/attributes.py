"""MLIR's types and attributes, as `Type` records and plain Python values."""

from __future__ import annotations

import re
from typing import Any

from nnkiln.frontends.tosa.model import DTYPES, Opaque, Type
from nnkiln.frontends.tosa.text import dense
from nnkiln.frontends.tosa.text.scanner import NAME, STRING, Scanner
from nnkiln.ir.types import Array
from nnkiln.program.signature import Quantization
from nnkiln.records import record

_NUMBER = re.compile(r"[-+]?(?:0x[0-9A-Fa-f]+|[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?)")
_COUNT = re.compile(r"[0-9]{1,20}")
_SIZE = re.compile(r"(?:[0-9]{1,20}|\?)\s*x")
_UNRANKED = re.compile(r"\*\s*x")
_ALIAS = re.compile(r"[#!][A-Za-z_][\w$.]*", re.ASCII)
_RESOURCE = re.compile(rf'(?<![\w$.])({NAME.pattern}|"[^"\n]{{1,256}}"):\s*("0x[0-9A-Fa-f]*+")')


@record
class FunctionType:
    inputs: tuple[Type, ...]
    outputs: tuple[Type, ...]


class AttributeParser(Scanner):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._aliases: dict[str, Any] = {}
        self._decoded: dict[str, bytes] = {}
        start = text.find("{-#")
        found = _RESOURCE.finditer(text, start) if start >= 0 else ()
        self._resources = {entry[1].strip('"'): entry[2] for entry in found}

    def accept_alias_definition(self) -> bool:
        name = self.match(_ALIAS)
        if name is not None:
            self.expect("=")
            self._aliases[name] = self.type() if name.startswith("!") else self.attribute()
        return name is not None

    def accept_location(self) -> None:
        if self.accept("loc"):
            self.bracketed()

    def type(self) -> Type:
        """One that is no tensor has no shape. Other dialects' types are kept by name."""
        start = self.position
        with self.blaming(start), self.nested():
            if self.accept("tensor"):
                return self._tensor_type()
            if self.accept("!tosa.shape"):
                (rank,) = self.items("<", lambda: self.take(_COUNT, "a rank"))[:1] or ["0"]
                return Type("index", (int(rank),))
            if self.accept("!quant.uniform"):
                return self._quantised_type()
            name = self.match(_ALIAS) or self.take(NAME, "a type")
            if isinstance(alias := self._aliases.get(name), Type):
                return alias
            if self.peek("<"):
                self.bracketed()
            return Type(name.removeprefix("s") if re.fullmatch(r"si\d+", name) else name, None)

    def _tensor_type(self) -> Type:
        self.expect("<")
        sizes: list[int | None] = []
        is_ranked = self.match(_UNRANKED) is None
        while size := self.match(_SIZE):
            sizes.append(None if size.startswith("?") else int(size[:-1]))
        element = self.type()
        self.expect(">")
        return Type(element.element, tuple(sizes) if is_ranked else None, element.quantization)

    def _quantised_type(self) -> Type:
        """`<i8:f32, scale:zero>`, or `<i8<low:high>:f32:axis, {scale:zero, ...}>`."""

        def pair() -> tuple[float, int]:
            scale = dense.number(self.take(_NUMBER, "a scale"), Type("f64", None))
            return scale, self._integer() if self.accept(":") else 0

        self.expect("<")
        storage = self.type().element
        self.expect(":")
        self.type()
        axis = self._integer() if self.accept(":") else None
        self.expect(",")
        if axis is None:
            quantization = Quantization(*pair())
        else:
            pairs = self.items("{", pair)
            quantization = Quantization(
                tuple(p[0] for p in pairs), tuple(p[1] for p in pairs), axis
            )
        self.expect(">")
        return Type(re.sub(r"^u(?=\d)", "ui", storage), None, quantization)

    def _integer(self) -> int:
        return int(dense.number(self.take(_NUMBER, "an integer"), Type("i64", None)))

    def result_types(self) -> tuple[Type, ...]:
        return tuple(self.items("(", self.type)) if self.peek("(") else (self.type(),)

    def function_type(self) -> FunctionType:
        inputs = self.items("(", self.type)
        self.expect("->")
        return FunctionType(tuple(inputs), self.result_types())

    def dictionary(self, opener: str = "{") -> dict[str, Any]:
        entries: dict[str, Any] = {}

        def entry() -> None:
            start = self.position
            name = self.name("an attribute's name")
            self.add_entry(entries, name, self.attribute() if self.accept("=") else True, start)

        self.items(opener, entry)
        return entries

    def add_entry(self, entries: dict[str, Any], name: str, value: Any, position: int) -> None:
        if name in entries:
            raise self.error(f"the attribute {name} is given twice", position)
        entries[name] = value

    def attribute(self) -> Any:
        """Lists become tuples; symbols, enumerations and element types become their names."""
        with self.blaming(self.position), self.nested():
            if word := self.match(_NUMBER):
                return self._typed_number(word)
            if self.sees(STRING):
                return self.string()
            if self.peek("["):
                return tuple(self.items("[", self.attribute))
            if self.peek("{"):
                return self.dictionary()
            if self.peek("("):
                return self.function_type()
            if self.accept("@"):
                return self.name("a symbol")
            if self.peek("#"):
                return self._dialect_attribute()
            if self.peek("tensor") or self.peek("!"):
                return self.type()
            return self._keyword_attribute(self.take(NAME, "an attribute"))

    def _typed_number(self, word: str) -> Any:
        is_float = "x" not in word and re.search("[.eE]", word)
        type = self.type() if self.accept(":") else Type("f64" if is_float else "i64", None)
        if type.element not in DTYPES:
            return Opaque(f"numbers of {type.element} are not supported")
        return dense.number(word, type)

    def _keyword_attribute(self, word: str) -> Any:
        if word in ("true", "false"):
            return word == "true"
        if word == "array":
            self.expect("<")
            type = self.type()
            values: list[float | None] = []
            while self.accept("," if values else ":"):
                item = self.match(NAME) or self.take(_NUMBER, "a number")
                values.append(dense.number(item, type) if type.element in DTYPES else None)
            self.expect(">")
            return tuple(values)
        if not self.peek("<") and not (word == "loc" and self.peek("(")):
            return word
        body = self.bracketed()
        if word not in ("dense", "dense_resource", "sparse", "opaque"):
            return Opaque(f"the attribute {word} is not supported")
        self.expect(":")
        return self._elements(word, body, self.type())

    def _elements(self, kind: str, body: str, type: Type) -> Array | Opaque:
        if type.element not in DTYPES or not kind.startswith("dense"):
            return Opaque(f"{kind} constants of {type.element} are not supported")
        if kind == "dense":
            return dense.from_literal(body, type)
        name = body.strip().strip('"')
        if name not in self._resources:
            raise self.error(f"the file does not hold the content of the resource {name[:60]!r}")
        if name not in self._decoded:
            # A resource starts with four bytes that state its alignment.
            self._decoded[name] = dense.hexadecimal(self._resources[name])[4:]
        return dense.from_bytes(self._decoded[name], type)

    def _dialect_attribute(self) -> Any:
        """`#tosa.mode<NAME>` is that name, and `#tosa.quant<a = 1>` is a dictionary."""
        name = self.take(_ALIAS, "an attribute")
        if not self.peek("<"):
            return self._aliases.get(name, Opaque(f"the attribute {name} is not defined"))
        start = self.position
        body = self.bracketed().strip()
        if name.startswith("#tosa.") and NAME.fullmatch(body):
            return body
        if name.endswith("_quant"):
            self.move_to(start)
            return self.dictionary("<")
        return Opaque(f"the attribute {name} is not supported")
