"""The settings of a generation config that change which token scores best, such as a repetition penalty."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from modelmake.runtime.tensors import Array


def as_list(tokens: int | list[int] | None) -> list[int]:
    return [tokens] if isinstance(tokens, int) else list(tokens or ())


@dataclass(frozen=True)
class TokenRules:
    """The rules for sequences whose first `start` tokens were given, and which stop at the length `end`."""

    settings: Mapping[str, Any]
    start: int
    end: int

    def applied(self, ids: Array, scores: Array) -> Array:
        """Change the `scores` of the token after each row of `ids`, and return them."""
        settings, length = self.settings, ids.shape[1]
        if (penalty := settings.get("repetition_penalty", 1.0)) != 1.0:
            seen = np.take_along_axis(scores, ids, 1)
            np.put_along_axis(scores, ids, np.where(seen < 0, seen * penalty, seen / penalty), 1)
        for row, tokens in zip(scores, ids.tolist(), strict=True):
            row[[token for token in self._banned(tokens) if token < len(row)]] = -np.inf
        for setting, at in (("forced_bos_token_id", 1), ("forced_eos_token_id", self.end - 1)):
            if length == at and setting in settings:
                scores[:] = -np.inf
                scores[:, as_list(settings[setting])] = 0
        return scores

    def _banned(self, tokens: list[int]) -> Iterator[int]:
        settings, length = self.settings, len(tokens)
        ends = as_list(settings.get("eos_token_id"))
        yield from settings.get("suppress_tokens", ())
        if length == self.start:
            yield from settings.get("begin_suppress_tokens", ())
        least = self.start + settings["min_new_tokens"] if "min_new_tokens" in settings else None
        if length < (least or settings.get("min_length", 0)):
            yield from ends
        runs = [word for word in settings.get("bad_words_ids", ()) if len(word) > 1 or word[0] not in ends]
        if size := settings.get("no_repeat_ngram_size"):
            runs += [tokens[at : at + size] for at in range(length - size + 1)]
        yield from (run[-1] for run in runs if tokens[length - len(run) + 1 :] == run[:-1])
