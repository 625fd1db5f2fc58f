"""Figures beside their targets, printed as they are measured."""

from dataclasses import dataclass

ROW = "{:<36} {:>10} {:>24} {:>13}  {:<15} {}"


def seconds(value: float) -> str:
    return f"{value:.3f} s" if value < 10 else f"{value:.1f} s"


def kilobytes(count: float) -> str:
    return f"{count / 1e3:,.1f} kB"


def megabytes(count: float) -> str:
    return f"{count / 1e6:.3f} MB" if count < 1e7 else f"{count / 1e6:.1f} MB"


@dataclass
class Report:
    """Targets are stated for the full size, and judged only there."""

    judges: bool
    met: int = 0
    missed: int = 0
    has_columns: bool = False

    def heading(self, title: str) -> None:
        """The columns are named above its first row, since a section may print its own."""
        print(f"\n{title}", flush=True)
        self.has_columns = False

    def figure(self, name: str, value: str, beside: str = "") -> None:
        """A figure that has no target."""
        self._row(name, value, beside, "", "", None)

    def faster(
        self, name: str, ours: float, peer: str, theirs: float | None, at_least: float
    ) -> None:
        target = f">= {at_least:g}x faster"
        if theirs is None:
            self._row(name, seconds(ours), f"{peer} not run", "", target, None)
            return
        ratio = theirs / ours
        beside = f"{peer} {seconds(theirs)}"
        self._row(name, seconds(ours), beside, f"{ratio:.2f}x faster", target, ratio >= at_least)

    def costs(self, name: str, ours: float, base: str, theirs: float, at_most: float) -> None:
        ratio = ours / theirs
        beside, target = f"{base} {seconds(theirs)}", f"<= {at_most:g}x time"
        self._row(name, seconds(ours), beside, f"{ratio:.2f}x time", target, ratio <= at_most)

    def size(self, name: str, count: int, at_most_mb: float, beside: str = "") -> None:
        share = count / (at_most_mb * 1e6)
        ratio, target = f"{share:.0%} of it", f"<= {at_most_mb:g} MB"
        self._row(name, megabytes(count), beside, ratio, target, share <= 1)

    def at_most(
        self, name: str, value: str, beside: str, ratio: float, target: str, holds: bool
    ) -> None:
        """A figure beside another, with a target of its own."""
        self._row(name, value, beside, f"{ratio:.2f}x of it", f"<= {target}", holds)

    def number(self, name: str, count: int, at_most: int) -> None:
        self._row(name, str(count), "", "", f"<= {at_most}", count <= at_most)

    def summary(self) -> None:
        if self.judges:
            print(f"\n{self.met} targets met, {self.missed} missed.")
        else:
            print("\nThe targets are for the full size, so none was judged.")

    def _row(
        self, name: str, value: str, beside: str, ratio: str, target: str, holds: bool | None
    ) -> None:
        if not self.has_columns:
            print(ROW.format("", "pg_psi", "beside", "ratio", "target", "").rstrip())
            self.has_columns = True
        verdict = ""
        if self.judges and holds is not None:
            verdict = "met" if holds else "MISSED"
            self.met += holds
            self.missed += not holds
        print(ROW.format(name, value, beside, ratio, target, verdict).rstrip(), flush=True)
