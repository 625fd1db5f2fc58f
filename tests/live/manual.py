"""The examples of a Markdown page, and the comments that steer how they are run.

Fences in `sql`, `sh`, `console` and `python` are examples. These comments apply to the next one:

    <!-- test: skip, REASON -->     it is not run
    <!-- test: partner -->          SQL runs in the partner's database, not the owner's
    <!-- test: owner -->            a shell or Python connects as a superuser, not as `partner`
    <!-- test: fails -->            it must fail
    <!-- test: prints TEXT -->      its output must contain TEXT, apart from spacing
    <!-- test: sql STATEMENTS -->   hidden set-up, on the example's side; likewise `sh`

A fence in `output` is part of what the example before it must print, apart from spacing.
"""

import re
import textwrap
from dataclasses import dataclass, field, replace

LANGUAGES = {"sql", "sh", "console", "python"}
# Fences that would look like examples, and never be run.
MISNAMED = {"bash", "shell", "zsh", "psql", "pgsql", "postgresql", "py", "python3", "pycon"}

PIECE = re.compile(
    r"<!--\s*test:\s*(?P<verb>\w+),?\s*(?P<rest>.*?)\s*-->"
    r"|^(?P<indent> *)```(?P<language>[^\n]*)\n(?P<code>.*?)^(?P=indent)```$",
    re.DOTALL | re.MULTILINE,
)


@dataclass
class Example:
    line: int = 0
    language: str = ""
    code: str = ""
    side: str = ""
    fails: bool = False
    prints: list[str] = field(default_factory=list)


def examples(page: str) -> list[Example]:
    """In page order, with hidden set-up as examples of its own."""
    found: list[Example] = []
    hidden: list[Example] = []
    steered, skip = Example(), False
    for piece in PIECE.finditer(page):
        line, verb, rest = page.count("\n", 0, piece.start()) + 1, piece["verb"], piece["rest"]
        if verb is None:
            language, code = piece["language"].strip(), textwrap.dedent(piece["code"])
            assert language not in MISNAMED, f"line {line}: write one of {sorted(LANGUAGES)}"
            if language == "output":
                found[-1].prints.append(code)
            found += [replace(example, side=steered.side) for example in hidden]
            if language in LANGUAGES and not skip:
                found.append(replace(steered, line=line, language=language, code=code))
            hidden, steered, skip = [], Example(), False
        elif verb == "skip":
            assert rest, f"line {line}: say why it is skipped"
            skip = True
        elif verb in ("partner", "owner"):
            steered.side = verb
        elif verb == "fails":
            steered.fails = True
        elif verb == "prints":
            steered.prints.append(rest)
        else:
            assert verb in ("sql", "sh"), f"line {line}: unknown comment {verb}"
            hidden.append(Example(line, verb, rest))
    return found + hidden


def transcript(code: str) -> list[tuple[str, str]]:
    """Each command of a `console` fence, with the output shown for it."""
    before, *steps = re.split(r"^\$ ((?:.*\\\n)*.*)\n", code, flags=re.MULTILINE)
    assert not before, "a console fence starts with $"
    return list(zip(steps[::2], steps[1::2], strict=True))


def is_shown_as(output: str, shown: str) -> bool:
    """In `shown`, `...` stands for anything."""

    def tidy(text: str) -> str:
        return "\n".join(line.rstrip() for line in text.strip().splitlines())

    pattern = ".*".join(map(re.escape, tidy(shown).split("...")))
    return re.fullmatch(pattern, tidy(output), re.DOTALL) is not None
