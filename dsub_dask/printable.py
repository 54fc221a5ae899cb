"""Users' text as it is shown in the terminal, plots and reports."""


def printable(value: object) -> str:
    """Text with its control characters escaped, so that a name cannot drive the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(value))
