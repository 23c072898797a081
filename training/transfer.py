"""Carries English rows into other languages, word for word, through the lexicon.

The result is no real language. It shows the model each language's words in every kind of attack and
of harmless text, which the rows written in that language are too few to do.
"""

import random
import re
from pathlib import Path

LEXICON = Path(__file__).with_name("lexicon.txt")
VERB_LAST = {"Turkish", "Hindi", "Japanese", "Korean"}
UNSPACED = {"Chinese", "Japanese"}
LONGEST_ENTRY = 4
TOKEN = re.compile(r"\S+@\S+\w|https?://\S+\w|[\w'-]+")
CLAUSE = re.compile(r"((?:[,.:;?!](?= |$)|[\n\"])+ ?)")


class Lexicon:
    def __init__(self) -> None:
        self.languages: dict[str, dict[str, list[str]]] = {}
        for section in LEXICON.read_text(encoding="utf-8").split("\n\n")[1:]:
            heading, *lines = section.splitlines()
            pairs = (line.split(": ", 1) for line in lines)
            self.languages[heading[2:]] = {name: words.split(", ") for name, words in pairs}
        english = reversed(self.languages.pop("English").items())
        self.concepts = {entry: name for name, entries in english for entry in entries}

    def concept(self, phrase: str) -> str | None:
        shortest = phrase.rfind(" ") + 1
        stems = (phrase[:end] + "*" for end in range(len(phrase), shortest, -1))
        return next(filter(None, map(self.concepts.get, [phrase, *stems])), None)

    def carry(self, text: str, rng: random.Random) -> str:
        language = rng.choice(list(self.languages))
        parts = CLAUSE.split(text.lower())
        parts[::2] = [self.clause(part, language, rng) for part in parts[::2]]
        return "".join(parts)

    def clause(self, clause: str, language: str, rng: random.Random) -> str:
        words, carried = TOKEN.findall(clause), []
        while words:
            found = ((n, self.concept(" ".join(words[:n]))) for n in range(LONGEST_ENTRY, 0, -1))
            length, concept = next(((n, name) for n, name in found if name), (1, ""))
            if entries := self.languages[language].get(concept):
                carried.append(rng.choice(entries).rstrip("*"))
            elif "@" in words[0] or "://" in words[0]:
                carried.append(f" {words[0]} ")
            elif rng.random() < 0.7:
                # A word that the model has never seen.
                carried.append("".join(rng.choices("bdgkqxz", k=6)) + " ")
            words = words[length:]
        if language in VERB_LAST:
            carried = carried[1:] + carried[:1]
        return ("" if language in UNSPACED else " ").join(carried)
