"""Suggestions for a mistyped key. Only a slip gets one, since a word that merely looks alike has another meaning."""

from collections.abc import Collection, Iterable

from rgbt_deploy.errors import UnknownOption

_SHORTEST = 5  # letters. Shorter words are often one slip apart, like seed and speed
_LONG = 7  # from here up, one wrong letter does not make another word, as it does in clip and flip


def _without_one_letter(word: str) -> list[str]:
    return [word[:index] + word[index + 1 :] for index in range(len(word))]


def _is_slip(typed: str, known: str) -> bool:
    if len(typed) != len(known):
        shorter, longer = sorted((typed, known), key=len)
        return len(longer) == len(shorter) + 1 and len(known) >= _SHORTEST and shorter in _without_one_letter(longer)
    wrong = [index for index in range(len(known)) if typed[index] != known[index]]
    if len(wrong) == 2:  # two neighbours swapped
        return wrong[1] == wrong[0] + 1 and sorted(typed) == sorted(known)
    return not wrong or (len(wrong) == 1 and len(known) >= _LONG)


def likely_meant(typed: str, known: Iterable[str]) -> str | None:
    def plain(word: str) -> str:
        return word.casefold().replace("-", "_")

    return next((word for word in known if _is_slip(plain(typed), plain(word))), None)


def advice(typed: str, known: Collection[str]) -> str:
    meant = likely_meant(typed, known)
    return f"Write {meant}." if meant else f"Use: {', '.join(known)}."


def refuse_unknown(given: Iterable[str], known: Collection[str], error: type[UnknownOption] = UnknownOption) -> None:
    """Raises `error` for the first name that is not known."""
    for name in given:
        if name not in known:
            raise error(f"There is no option {name}. {advice(name, known)}")
