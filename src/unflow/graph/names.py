"""Unused names for new nodes."""

from collections.abc import Iterable


class Names:
    """Hands out node names that are not taken yet."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._next_number = dict.fromkeys(taken, 1)

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._next_number:
            name = f"{stem}_{self._next_number[stem]}"
            self._next_number[stem] += 1
        self._next_number[name] = 1
        return name

    def claim(self, name: str) -> str:
        self._next_number.setdefault(name, 1)
        return name
