"""A column of free text, as hashed words and pairs of words."""

import functools
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hebelnet.data.tables.table import Table
from hebelnet.data.tables.text import is_text

# Stored models depend on these three. A symbol, or a sign of an unspaced script, counts as a word.
SIGN = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{So}]\pM*"
NO_WORD = r"[^\pL\pN\pM\p{So}]+"
HASHES = 2**22
CODE = r"[!-~]*[0-9/_@][!-~]*"  # such as a key, a path or an address, whose parts are no words
MOST_TERMS = 2**17
SPARE_BUCKETS = 2**14  # stored models count on this
PAIR_WEIGHT = 0.5  # most pairs tell nothing that their words do not
FEWEST_WORDS, FEWEST_TEXTS, MOST_REPEATS = 5, 30, 5


@dataclass
class Words:
    """The sorted `hashes` of the terms that training saw twice or more. Each has its own bucket.

    Others are left out, unless the column `is_open`: training is to go on with rows that were not
    there when this was fitted. Then they share the spare buckets.
    """

    hashes: np.ndarray
    is_open: bool = False

    @property
    def buckets(self) -> int:
        return len(self.hashes) + SPARE_BUCKETS

    def vectors(self, texts: Sequence[str | None]) -> Any:
        """A CSR row for each: 1 + log(count) for its terms, over the length that all give it.

        Rare terms get no more weight, as they would in TF-IDF, since Adam favours them already.
        """
        from scipy.sparse import csr_array

        distinct: dict[str | None, int] = {}
        places = [distinct.setdefault(text, len(distinct)) for text in texts]
        counts = term_counts(list(distinct))
        at = np.searchsorted(self.hashes, counts.indices)
        is_known = np.append(self.hashes, -1)[at] == counts.indices
        values = (1 + np.log(counts.data)) * np.where(counts.indices < HASHES // 2, 1, PAIR_WEIGHT)
        row = np.repeat(np.arange(len(distinct)), np.diff(counts.indptr))
        values *= (is_known | self.is_open) / np.sqrt(np.bincount(row, values**2))[row]
        buckets = np.where(is_known, at, len(self.hashes) + counts.indices % SPARE_BUCKETS)
        entries = values.astype(np.float32), buckets, counts.indptr
        rows = csr_array(entries, (len(distinct), self.buckets))
        rows.sum_duplicates()
        rows.eliminate_zeros()
        return rows[np.array(places, int)]


class WordCounts:
    """In how many of the texts so far each term occurs."""

    def __init__(self) -> None:
        self.missing = 0
        self.counts = np.zeros(HASHES, np.int32)

    def add(self, table: Table, name: str) -> None:
        texts = texts_in(table, name).tolist()
        self.missing += texts.count(None)
        hashes, counts = np.unique(term_counts(texts).indices, return_counts=True)
        self.counts[hashes] += counts

    def fitted(self) -> Words:
        """Of very many terms, the commonest stay."""
        hashes = np.flatnonzero(self.counts > 1).astype(np.int32)
        return Words(np.sort(hashes[np.argsort(-self.counts[hashes], kind="stable")[:MOST_TERMS]]))


def texts_in(table: Table, name: str) -> np.ndarray:
    """The cells as objects, with None where one is missing."""
    found, places = table.categories(name)
    return np.asarray(np.array(found, object)[places])


def is_free_text(table: Table, name: str) -> bool:
    """Whether many cells differ, and have several words. Names of people and places have fewer."""
    if not is_text(table.stored_type(name)):
        return False
    found, places = table.categories(name)
    texts = [text for text in found if text]
    given = np.count_nonzero(np.array([bool(text) for text in found], bool)[places])
    if len(texts) < max(FEWEST_TEXTS, given / MOST_REPEATS):
        return False
    some = pc.replace_substring_regex(texts[:: -(-len(texts) // 500)], CODE, "").to_pylist()
    return sum(len(text.split()) for text in _spaced(some)) >= FEWEST_WORDS * len(some)


def term_counts(texts: Sequence[str | None]) -> Any:
    """CSR (texts, HASHES): the words in its first half, and the pairs in its second."""
    from scipy.sparse import hstack

    spaced = _spaced(texts or [""])
    return hstack([_vectorizer(n).transform(spaced) for n in (1, 2)], "csr")[: len(texts)]


def _spaced(texts: Sequence[str | None]) -> list[str]:
    """In lower case, with nothing but spaces between the words."""
    tidy = [unicodedata.normalize("NFKC", text or "").casefold() for text in texts]
    apart = pc.replace_substring_regex(pa.array(tidy, pa.large_string()), SIGN, r" \0 ")
    return list(pc.replace_substring_regex(apart, NO_WORD, " ").to_pylist())


@functools.cache
def _vectorizer(words: int) -> Any:
    from sklearn.feature_extraction.text import HashingVectorizer  # slow to import

    options = {"n_features": HASHES // 2, "alternate_sign": False, "norm": None}
    splitting = {"tokenizer": str.split, "token_pattern": None, "lowercase": False}
    return HashingVectorizer(ngram_range=(words, words), **splitting, **options)
