"""The answers under a grant with epsilon: numbers that know their margin."""

from decimal import Decimal
from typing import Any


class NoisyCount(int):
    """A count with noise in it, which can even make it negative."""

    margin: int
    """95 times in 100, the noise is at most this much either way."""

    def __new__(cls, value: int, margin: int) -> "NoisyCount":
        count = super().__new__(cls, value)
        count.margin = margin
        return count

    def __repr__(self) -> str:
        return f"{self} ± {self.margin}"

    def __str__(self) -> str:
        # Drivers and writers of files take this for the number.
        return str(int(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return NoisyCount, (int(self), self.margin)


class NoisySum(Decimal):
    """A sum with noise in it. Each key has added no more than the grant's bounds allow."""

    margin: Decimal
    """95 times in 100, the noise is at most this much either way."""

    def __new__(cls, value: Decimal | str, margin: Decimal | str) -> "NoisySum":
        total = super().__new__(cls, value)
        total.margin = Decimal(margin)
        return total

    def __repr__(self) -> str:
        return f"{self} ± {self.margin}"

    def __reduce__(self) -> tuple[Any, ...]:
        return NoisySum, (str(self), self.margin)
