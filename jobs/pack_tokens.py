"""Tokenise the text of JSON Lines, and pack it into blocks of 1,024 tokens, with an end token after each document.

It needs transformers. With TOKENIZER=bytes in the environment, each byte is a token, and it downloads nothing.
"""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

import prep
from prep import cli

TOKENIZER = os.environ.get("TOKENIZER", "openai-community/gpt2")
BLOCK = 1024


class Pack:
    def __init__(self) -> None:
        self.tokenizer: Any = None
        self.end = 256
        if TOKENIZER != "bytes":
            from transformers import AutoTokenizer

            self.tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)
            self.end = self.tokenizer.eos_token_id

    def encode(self, text: str) -> list[int]:
        return [
            *(self.tokenizer.encode(text, verbose=False) if self.tokenizer else text.encode(errors="replace")),
            self.end,
        ]

    def __call__(self, texts: list[str], key: list[str]) -> Iterator[dict[str, Any]]:
        """A block belongs to the document in which it begins. The batch's last block is filled up with end tokens."""
        if not all(isinstance(text, str) for text in texts):
            raise prep.Reject("not text")
        documents = [np.array(self.encode(text), np.int32) for text in texts]
        tokens, ends = np.concatenate(documents), np.cumsum(list(map(len, documents)))
        for start in range(0, len(tokens), BLOCK):
            block = tokens[start : start + BLOCK]
            filled = np.pad(block, (0, BLOCK - len(block)), constant_values=self.end)
            yield {"key": key[ends.searchsorted(start, "right")], "tokens": filled, "count": len(block)}


if __name__ == "__main__":
    with cli.plain_errors():
        prep.run(cli.parse(prep.Job(kernel=prep.Custom(Pack, column="text", batch_size=1000)), description=__doc__))
