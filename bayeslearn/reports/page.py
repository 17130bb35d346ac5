"""A short report that is laid out once, and shown as text or as HTML."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from bayeslearn.drawing.text import shortened
from bayeslearn.runtime.pickling import Portable

if TYPE_CHECKING:
    import pandas as pd

_MOST_ENTRIES = 12
_MOST_REMARKS = 8
_MOST_ROWS = 24
_LONGEST_LABEL = 60

# Text inherits its colour and the rest is translucent, so light and dark themes both work.
_STYLE = (
    "<style>.bayeslearn{line-height:1.4;overflow-x:auto}"
    ".bayeslearn p{margin:.35em 0;max-width:60em}"
    ".bayeslearn table{border-collapse:collapse;margin:.5em 0;table-layout:auto;"
    "color:inherit;font:inherit}"
    ".bayeslearn th,.bayeslearn td{padding:.15em .7em;text-align:right;border:0}"
    ".bayeslearn td{font-variant-numeric:tabular-nums;white-space:nowrap}"
    ".bayeslearn thead{border-bottom:1px solid #8888}"
    ".bayeslearn tr>:first-child{text-align:left}"
    ".bayeslearn .entries td{text-align:left;white-space:normal}"
    ".bayeslearn .Note,.bayeslearn .Problem{padding:.2em .6em;border-left:4px solid #888}"
    ".bayeslearn .Problem{border-color:#e5484d;background:#e5484d22}</style>"
)


class Block(Protocol):
    def text(self) -> str: ...

    def html(self) -> str: ...


class Line(NamedTuple):
    words: str
    strong: bool = False

    def text(self) -> str:
        return self.words

    def html(self) -> str:
        inner = _tag("strong", self.words) if self.strong else escape(self.words)
        return f"<p>{inner}</p>" if self.words else ""


def title(model: object, how: str) -> Line:
    return Line(f"{shortened(model, 200)}{how}", strong=True)


class Remarks(NamedTuple):
    """Sentences of one `kind`, which is "Note" or "Problem"."""

    kind: str
    sentences: Sequence[str]

    def text(self) -> str:
        return "\n".join(f"{self.kind}: {sentence}" for sentence in self._shown)

    def html(self) -> str:
        opening = f'<p class="{self.kind}"><strong>{self.kind}:</strong>'
        return "".join(f"{opening} {escape(sentence)}</p>" for sentence in self._shown)

    @property
    def _shown(self) -> list[str]:
        rest = len(self.sentences) - _MOST_REMARKS
        more = f"There are {rest:,} more in .{self.kind.lower()}s."
        return [*self.sentences[:_MOST_REMARKS], *[more] * (rest > 0)]


class Entries(NamedTuple):
    """Words by name, as in "mu ~ Normal(0, 1)". Many names are grouped by their words."""

    heading: str
    words: Mapping[str, str]
    link: str = " ~ "

    def text(self) -> str:
        lines = [f"  {names}{self.link if words else ''}{words}" for names, words in self._shown]
        return "\n".join([f"{self.heading}:", *lines]) if lines else ""

    def html(self) -> str:
        rows = "".join(f"<tr>{_tag('td', a)}{_tag('td', b)}</tr>" for a, b in self._shown)
        head = f'<thead><tr><th colspan="2">{escape(self.heading)}</th></tr></thead>'
        return f'<table class="entries">{head}<tbody>{rows}</tbody></table>' if rows else ""

    @property
    def _shown(self) -> list[tuple[str, str]]:
        words = self.words if len(self.words) <= _MOST_ENTRIES else grouped(self.words)
        pairs = [
            (shortened(name, _LONGEST_LABEL), shortened(said, 200)) for name, said in words.items()
        ]
        rest = len(pairs) - _MOST_ENTRIES
        return pairs[:_MOST_ENTRIES] + [(f"and {rest:,} more", "")] * (rest > 0)


class Table(NamedTuple):
    """The first rows of a frame, under a caption. `formats` go by column, and default to ".4g"."""

    frame: "pd.DataFrame"
    formats: Mapping[str, str] = {}
    caption: str = ""

    def text(self) -> str:
        rows = self._cells
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
            for label, *cells in rows
        ]
        return "\n".join(filter(None, [self.caption, *lines, self._rest]))

    def html(self) -> str:
        head, *rows = self._cells
        body = "".join(f"<tr>{_tag('th', label)}{_tags('td', row)}</tr>" for label, *row in rows)
        table = f"<table><thead><tr>{_tags('th', head)}</tr></thead><tbody>{body}</tbody></table>"
        return Line(self.caption).html() + table + Line(self._rest).html()

    @property
    def _cells(self) -> list[list[str]]:
        frame = self.frame.iloc[:_MOST_ROWS]
        formats = [".4g", *(self.formats.get(column, ".4g") for column in frame)]
        head = [_cell(name) for name in (frame.index.name or "", *frame)]
        return [head, *(list(map(_cell, row, formats)) for row in frame.itertuples(name=None))]

    @property
    def _rest(self) -> str:
        rest = len(self.frame) - _MOST_ROWS
        return f"and {rest:,} more rows" if rest > 0 else ""


def as_text(page: Iterable[Block]) -> str:
    return "\n".join(filter(None, (block.text() for block in page)))


def as_html(page: Iterable[Block]) -> str:
    # Without these two classes, a notebook typesets whatever lies between dollar signs.
    opening = '<div class="bayeslearn tex2jax_ignore mathjax_ignore">'
    return "".join([opening, _STYLE, *(block.html() for block in page), "</div>"])


class Shown(Portable):
    """A result that terminals and notebooks show by its `_page`."""

    def _page(self) -> list[Block]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(self._page())

    def _repr_html_(self) -> str:
        return as_html(self._page())


def grouped(words: Mapping[str, str]) -> dict[str, str]:
    """One entry for all the names that have the same words."""
    groups: dict[str, list[str]] = {}
    for name, said in words.items():
        groups.setdefault(said, []).append(name)
    return {_listed(names): said for said, names in groups.items()}


def _cell(value: Any, spec: str = ".4g") -> str:
    if isinstance(value, Real) and not isinstance(value, Integral):
        return format(value, spec)
    return shortened(str(value), _LONGEST_LABEL)


def _listed(names: list[str]) -> str:
    shown = names if len(names) <= 6 else names[:4]
    return ", ".join(shown) + f" and {len(names) - 4:,} more" * (shown is not names)


def _tag(name: str, words: str) -> str:
    return f"<{name}>{escape(words)}</{name}>"


def _tags(name: str, cells: Iterable[str]) -> str:
    return "".join(_tag(name, cell) for cell in cells)
