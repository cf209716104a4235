"""Tells the scripts in which spaces do not part the words, so that no metric of words is taken from them."""

import re

# Thai and Lao, Tibetan, Burmese, Khmer, Japanese syllables, and Chinese characters.
_UNSPACED = re.compile(r"[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")


def lacks_spaces(text: str) -> bool:
    return len(_UNSPACED.findall(text)) > len(text) / 3
