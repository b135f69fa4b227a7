"""Chats with SmolLM2. Each line that you type is a turn, and the answer appears token by token."""

import argparse
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import opweld as ow

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL = "onnx/model_q4.onnx"
LONGEST_CONTEXT = 8192
END = "<|im_end|>"
OPENING = "<|im_start|>system\nYou are a helpful assistant."


def turn_text(question: str, is_first: bool) -> str:
    """Ends what was said last, and starts the answer."""
    before = OPENING if is_first else ""
    return f"{before}{END}\n<|im_start|>user\n{question}{END}\n<|im_start|>assistant\n"


class Chat:
    """One conversation. The state keeps all that was said, so a run takes only the new tokens."""

    def __init__(self, model: ow.Model, tokenizer: Tokenizer) -> None:
        self.state, self.tokenizer = model.start(), tokenizer
        self.length = 0

    def likeliest_after(self, tokens: list[int]) -> int:
        end = self.length + len(tokens)
        if end > LONGEST_CONTEXT:
            raise ValueError(f"the conversation would have more than {LONGEST_CONTEXT} tokens")
        feeds = {
            "input_ids": np.array([tokens], np.int64),
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(self.length, end)[None],  # Only some exports take these.
        }
        logits = self.state.run({port.name: feeds[port.name] for port in self.state.inputs})
        self.length = end
        return int(logits["logits"][0, -1].argmax())

    def answer(self, question: str, most_tokens: int) -> Iterator[str]:
        """A character may take several tokens, so some pieces are empty."""
        stream = DecodeStream(skip_special_tokens=True)
        prompt = self.tokenizer.encode(turn_text(question, self.length == 0)).ids
        token = self.likeliest_after(prompt)
        for _ in range(most_tokens):
            if token == self.tokenizer.token_to_id(END):
                return
            yield stream.step(self.tokenizer, token) or ""
            token = self.likeliest_after([token])


def download() -> list[Path]:
    from huggingface_hub import hf_hub_download

    try:
        return [Path(hf_hub_download(REPOSITORY, name)) for name in (MODEL, "tokenizer.json")]
    except Exception as error:  # The hub's client and its transport have no common error.
        raise OSError(f"cannot download {REPOSITORY}; try --folder ({error})") from error


def find_in(folder: Path) -> list[Path]:
    """The model may lie in the folder itself, or in onnx/ as it is published."""
    paths = [folder / (MODEL if (folder / MODEL).exists() else "model.onnx")]
    paths.append(folder / "tokenizer.json")
    for path in paths:
        if not path.is_file():
            raise FileNotFoundError(f"{folder} has no {path.name}")
    return paths


def write_vocabulary(path: Path, tokenizer: Tokenizer) -> None:
    """Each token's bytes, and a zero. The tokenizer has a printable letter for each byte."""
    plain = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
    others = [byte for byte in range(256) if byte not in plain]
    byte_of = {chr(byte): byte for byte in plain} | {chr(256 + i): b for i, b in enumerate(others)}
    with path.open("wb") as file:
        for token in range(tokenizer.get_vocab_size()):
            file.write(bytes(filter(None, map(byte_of.get, tokenizer.id_to_token(token)))) + b"\0")


def read_questions() -> Iterable[str]:
    while True:
        try:
            yield input("> " if sys.stdin.isatty() else "")
        except EOFError:
            return


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--folder", type=Path, help="has model.onnx and tokenizer.json (default: download them)")
    add("--most-tokens", type=int, default=256, metavar="COUNT", help="in one answer")
    add("--ids", metavar="QUESTION", help="only print that turn's token ids, for generate.c")
    add("--vocabulary", type=Path, metavar="FILE", help="write the tokens there, for generate.c")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    try:
        model, tokenizer_file = find_in(options.folder) if options.folder else download()
        tokenizer = Tokenizer.from_file(str(tokenizer_file))
        if options.vocabulary:
            write_vocabulary(options.vocabulary, tokenizer)
        if options.ids is not None:
            print(*tokenizer.encode(turn_text(options.ids, True)).ids)
            return
        chat = Chat(ow.load(model), tokenizer)
        for question in read_questions():
            for piece in chat.answer(question, options.most_tokens):
                print(piece, end="", flush=True)
            print(flush=True)
    except (OSError, ValueError, ow.Error) as error:
        sys.exit(f"chat: {error}")


if __name__ == "__main__":
    main()
