"""How earlier input was read, so that later input is read the same way."""

from dataclasses import asdict, dataclass, field

from embedbank.aliases import Json

MEANING = ("null_values", "time_format", "decimal", "types")
"""The options that decide what a value means."""
LAYOUT = ("encoding", "separator", "header", "sheet", "member")
"""The options that describe a file. A later file gets them only where it needs them."""


@dataclass(slots=True)
class Conventions:
    """What a table or a model remembers of its input. `read(..., conventions=)` follows it and adds to it.

    `options` are those that callers gave, and `lists`, the names that a header repeated.
    `date_orders` ("dmy", "mdy" or "ymd") and `decimal_marks` ("." or ",") are
    what each column's values proved.
    """

    options: Json = field(default_factory=dict)
    date_orders: dict[str, str] = field(default_factory=dict)
    decimal_marks: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_json(cls, fields: Json | None) -> "Conventions":
        """A copy, which reading may change without touching `fields`."""
        return cls(**{name: dict(value) for name, value in (fields or {}).items()})

    def to_json(self) -> Json:
        return asdict(self)

    def update(self, given: Json) -> None:
        """Take in a caller's options. Each replaces what was remembered, and None forgets it."""
        for option, value in given.items():
            if option not in MEANING + LAYOUT:
                continue
            if option == "time_format":
                self.date_orders.clear()
            if option == "decimal":
                self.decimal_marks.clear()
            if value is None:
                self.options.pop(option, None)
            elif option == "types":
                self.options[option] = {**self.options.get(option, {}), **value}
            elif option == "header":
                self.options[option] = value if isinstance(value, bool) else list(value)
            elif option == "null_values":
                self.options[option] = list(map(str, [value] if isinstance(value, str | int | float) else value))
            else:
                self.options[option] = value
