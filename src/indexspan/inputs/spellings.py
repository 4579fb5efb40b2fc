"""When two spellings are surely one label, as `Male` and `male` are and `Aa` and `AA` are not."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection

from indexspan.errors import quote_names
from indexspan.inputs.names import fold

_SHORT_WORDS = {"no", "m", "f", "y", "n"}
_GENOTYPE = re.compile(r"(?:(\w)\1)+")


def spelling_key(label: str) -> str:
    """What is left of a label without its letter case, its spacing and a full stop after a word."""
    key = fold(label)
    return key[:-1] if key.endswith(".") and key[-2:-1].isalpha() else key


def are_one_label(spellings: Collection[str]) -> bool:
    """Whether spellings with one key are the same label. Letter case is of no account only in a word.

    >>> [are_one_label(pair) for pair in (["Male", "MALE"], ["m", "M."], ["Co", "CO"], ["aabb", "Aabb"], ["x1", "X1"])]
    [True, True, False, False, False]
    """
    forms = {" ".join(spelling.split()).removesuffix(".") for spelling in spellings}
    key = spelling_key(min(forms))
    is_word = key in _SHORT_WORDS or (re.search(r"[^\W\d_]{3}", key) and not _GENOTYPE.fullmatch(key))
    words = (word for form in forms for word in re.findall(r"[^\W\d_]+", form))
    return len(forms) == 1 or bool(is_word and all(word.isupper() or word[1:] == word[1:].lower() for word in words))


def merge_spellings(counts: Counter[str], keep: Collection[str]) -> tuple[dict[str, str], str]:
    """The commonest spelling of each label that has others, and a complaint if some are in doubt.

    Where letter case is all that tells a column's labels apart, as with `AA`, `Aa` and `aa`, it is meant.
    """
    groups = defaultdict(list)
    for label in sorted(counts):
        groups[spelling_key(label)].append(label)
    merged: dict[str, str] = {}
    for key, spellings in groups.items():
        if len(spellings) == 1 or not set(keep).isdisjoint(spellings):
            continue
        if are_one_label(spellings) and (len(key) > 1 or len(groups) == 2):
            commonest = max(spellings, key=counts.__getitem__)
            merged |= {spelling: commonest for spelling in spellings if spelling != commonest}
        elif len(groups) > 1:
            return {}, (
                f"has the labels {quote_names(spellings)}, which may or may not be one; "
                f"spell them alike, or keep them apart with --keep {spellings[-1][:60]}"
            )
    return merged, ""
