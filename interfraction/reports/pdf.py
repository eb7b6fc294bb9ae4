"""An A4 document of headings, text, tables and pictures. All text is escaped, since ReportLab reads tags in it."""

from collections.abc import Sequence
from html import escape
from io import BytesIO
from pathlib import Path
from typing import Any

import matplotlib
from reportlab.lib.pagesizes import A4
from reportlab.lib.styles import ParagraphStyle
from reportlab.lib.utils import ImageReader
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Flowable, Image, Paragraph, SimpleDocTemplate, Spacer
from reportlab.platypus import Table as PdfTable

from interfraction.reports.tables import Table, words_of

MARGIN = 36
WIDTH = A4[0] - 2 * MARGIN - 12
_FONTS = Path(matplotlib.get_data_path()) / "fonts" / "ttf"
_PLAIN, _BOLD = (TTFont(name, _FONTS / f"{name}.ttf") for name in ("DejaVuSans", "DejaVuSans-Bold"))
pdfmetrics.registerFont(_PLAIN)
pdfmetrics.registerFont(_BOLD)


class Document:
    """A document collects its parts in order, and lays them out at the end."""

    def __init__(self, footer: str) -> None:
        self._footer, self._parts = footer, list[Flowable]()

    def heading(self, words: str, size: float = 11) -> None:
        """Add a heading, which stays on one page with what follows."""
        self._parts.append(_paragraph(words, size, _BOLD, spaceBefore=size, spaceAfter=4, keepWithNext=True))

    def text(self, words: str) -> None:
        """Add a paragraph."""
        self._parts.append(_paragraph(words, 8, spaceAfter=4))

    def table(self, table: Table, shares: Sequence[float] | None = None) -> None:
        """Add a table, whose columns divide the width by `shares`."""
        shares = shares or [1.5, *[1] * (len(table.headings) - 1)]
        cells = [[_paragraph(heading, 7, _BOLD) for heading in table.headings]]
        cells += [[_paragraph(words_of(cell), 7) for cell in row] for row in table.rows]
        style: list[Any] = [
            ("LINEBELOW", (0, 0), (-1, -1), 0.3, "#9ca3af"),
            ("VALIGN", (0, 0), (-1, -1), "TOP"),
            ("LEFTPADDING", (0, 0), (-1, -1), 0),
        ]
        widths = [WIDTH * share / sum(shares) for share in shares]
        self._parts += [PdfTable(cells, widths, style=style, repeatRows=1, splitInRow=1), Spacer(1, 6)]

    def picture(self, png: bytes) -> None:
        """Add a picture across the whole width."""
        width, height = ImageReader(BytesIO(png)).getSize()
        self._parts.append(Image(BytesIO(png), WIDTH, WIDTH * height / width))

    def content(self) -> bytes:
        """Lay the pages out, and return the PDF."""

        def foot(canvas: Canvas, _: object) -> None:
            canvas.setFont(_PLAIN.fontName, 7)
            canvas.drawString(MARGIN + 6, 22, _printable(f"Page {canvas.getPageNumber()} · {self._footer}"))

        margins: dict[str, Any] = dict.fromkeys(("leftMargin", "rightMargin", "topMargin", "bottomMargin"), MARGIN)
        document = SimpleDocTemplate(
            out := BytesIO(), pagesize=A4, title="Course report", author="Interfraction", **margins
        )
        document.build(self._parts, foot, foot)
        return out.getvalue()


def _paragraph(words: str, size: float, font: TTFont = _PLAIN, **style: float) -> Paragraph:
    markup = "<br/>".join(escape(_printable(line)) for line in words.split("\n"))
    return Paragraph(markup, ParagraphStyle("", fontName=font.fontName, fontSize=size, leading=1.3 * size, **style))  # type: ignore[arg-type]


def _printable(words: str) -> str:
    """A letter that the font lacks is written as its code, so that two names never look alike."""
    return "".join(letter if ord(letter) in _PLAIN.face.charToGlyph else f"[U+{ord(letter):04X}]" for letter in words)
