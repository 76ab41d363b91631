"""A column of free text, as hashed words and pairs of words."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hebelnet.data.tables.table import Table

UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"  # in Chinese and Japanese, each sign counts as a word
WORD = rf"[{UNSPACED}]|[^\W{UNSPACED}]+"
CODE = r"[!-~]*[\d/_@][!-~]*"  # such as a key, a path or an address, whose parts are no words
HASHES = 2**22  # stored models depend on it, and on the pattern
MOST_TERMS, SPARE_BUCKETS = 2**17, 2**14
PAIR_WEIGHT = 0.5  # most pairs tell nothing that their words do not
FEWEST_WORDS, FEWEST_TEXTS = 5, 30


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
        """A CSR row of length 1 for each, from 1 + log(count) for its terms.

        Rare terms get no more weight, as they would in TF-IDF, since Adam favours them already.
        """
        from scipy.sparse import csr_array

        distinct: dict[str | None, int] = {}
        places = [distinct.setdefault(text, len(distinct)) for text in texts]
        counts = term_counts(list(distinct))
        at = np.searchsorted(self.hashes, counts.indices)
        is_known = np.append(self.hashes, -1)[at] == counts.indices
        buckets = np.where(is_known, at, len(self.hashes) + counts.indices % SPARE_BUCKETS)
        weights = np.where(counts.indices < HASHES // 2, 1, PAIR_WEIGHT) * (is_known | self.is_open)
        values = ((1 + np.log(counts.data)) * weights).astype(np.float32)
        rows = csr_array((values, buckets, counts.indptr), (len(distinct), self.buckets))
        rows.sum_duplicates()
        rows.eliminate_zeros()
        rows.data /= np.repeat(np.sqrt(rows.power(2).sum(axis=1)), np.diff(rows.indptr))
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
    """Whether most cells differ, and have several words. Names of people and places have fewer."""
    found, places = table.categories(name)
    texts = [text for text in found if text]
    given = np.count_nonzero(np.array([bool(text) for text in found], bool)[places])
    if len(texts) < max(FEWEST_TEXTS, given / 2):
        return False
    some = texts[:: -(-len(texts) // 500)]
    words = (re.findall(WORD, re.sub(CODE, "", text[:200])) for text in some)
    return sum(map(len, words)) >= FEWEST_WORDS * len(some)


def term_counts(texts: Sequence[str | None]) -> Any:
    """CSR (texts, HASHES): the words in its first half, and the pairs in its second."""
    from scipy.sparse import hstack

    given = [text or "" for text in texts] or [""]
    return hstack([_vectorizer(n).transform(given) for n in (1, 2)], "csr")[: len(texts)]


@functools.cache
def _vectorizer(words: int) -> Any:
    from sklearn.feature_extraction.text import HashingVectorizer  # slow to import

    options = {"n_features": HASHES // 2, "alternate_sign": False, "norm": None}
    return HashingVectorizer(token_pattern=WORD, ngram_range=(words, words), **options)
