"""Where words begin, in any script. To many tokenizers a word is just what lies between spaces."""

import unicodedata
from functools import lru_cache

# Scripts that put no spaces between words, by how Unicode's names for their characters begin.
_UNSPACED = (
    *("CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA", "BOPOMOFO", "YI "),
    *("THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN"),
)


def same_word(left: str, right: str) -> bool:
    """Whether two characters side by side must belong to one word. Either may be empty."""
    return bool(left and right) and (_is_accent(right) or (_in_spaced_word(left) and _in_spaced_word(right)))


def needs_space(left: str, right: str) -> bool:
    """Whether two words would run together with no space between them."""
    return same_word(left[-1:], right[:1])


def _is_accent(character: str) -> bool:
    return unicodedata.category(character).startswith("M")


@lru_cache(maxsize=4096)
def _in_spaced_word(character: str) -> bool:
    # A soft hyphen or a zero-width joiner or non-joiner lies inside a word, though it is no letter.
    is_letter = character.isalnum() or _is_accent(character) or character in "\u00ad\u200c\u200d"
    return is_letter and not unicodedata.name(character, "").startswith(_UNSPACED)
