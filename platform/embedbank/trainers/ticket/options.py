"""The options of `ticket` and `text`. docs/tickets.md explains each."""

from dataclasses import dataclass
from typing import Literal

from embedbank.arguments import Count
from embedbank.storage.repository import Repository
from embedbank.trainers.methods import Method
from embedbank.trainers.options import Dim, EncoderOptions
from embedbank.trainers.request import EncoderSource, Request


@dataclass(frozen=True, kw_only=True)
class TextOptions(EncoderOptions):
    """A pretrained model's own vectors for the `text` columns.

    Attributes:
        model: A sentence-transformers name or folder. By default all-MiniLM-L6-v2, if the `text` extra is installed.
            Without a model, or with False, text is read as hashed words and characters alone.
        dim: Shorten the vectors to this many values, by PCA.
        device: Where `train` encodes the stored text. Later text is encoded on the CPU.
    """

    text: str | tuple[str, ...]
    model: str | Literal[False] | None = None
    dim: Dim | None = None
    batch_size: Count = 32
    device: str = "cpu"

    def open_source(self, store: Repository, method: Method, request: Request) -> EncoderSource:
        from embedbank.trainers.ticket.source import TicketSource

        return TicketSource(store, method, self, request)


@dataclass(frozen=True, kw_only=True)
class TicketOptions(TextOptions):
    """A vector for the whole row.

    Attributes:
        text: The columns of free text. By default they are recognised.
        ignore: Columns to leave out.
        duplicates: The column of the labels that names the ticket which each one duplicates.
    """

    text: str | tuple[str, ...] = ()
    ignore: str | tuple[str, ...] = ()
    duplicates: str | None = None
