"""Trains the weights of `diagnosis/line_model.py` from a folder that holds one folder of logs for each repository.

The signatures do the labelling, so the model learns what their lines have in common. line_model.txt names the
repositories behind the shipped weights. `benchmarks/run accuracy` scores the result on others.
"""

import argparse
import random
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

from gpuwhy_correlator.diagnosis.line_model import FAILURE, WEIGHTS, features
from gpuwhy_schemas.logs import COMPLAINT_WORD
from gpuwhy_tailer.parsing.lines import Origin, read_line
from gpuwhy_tailer.passages import VARYING
from gpuwhy_tailer.signatures.catalogue import Catalogue

LAST_LINES = 40
"""An unknown complaint this near the end may be a log's failure, so it gets no label."""
OPENING_CHARACTERS = 40
SAMPLED = 150
FEWEST_SOURCES = 3
"""A term from fewer repositories or signatures is somebody's own word, such as a name."""
SMALLEST_WEIGHT = {FAILURE: 0.3, "cause": 0.5}
# Words alone never convict a card or a host, so the other causes are learnt as this first one.
CAUSES = ["program_error", "bad_configuration", "driver_setup", "gpu_out_of_memory", "host_out_of_memory", "storage"]
CAUSES += ["network", "gpu_fault"]
EXCEPTION = re.compile(r"^[\w.]*(?:Error|Exception): (?=.{15})")


class Sample(NamedTuple):
    source: str
    terms: dict
    cause: str | None
    """None for a line that states no failure, and empty for one that only says that there was one."""


def failures(source, line, cause):
    """An exception counts once more without its name, since other languages print none."""
    for message, level in {(line.message, line.level), (EXCEPTION.sub("", line.message), None)}:
        yield Sample(source, features(message, level), cause)


def is_doubtful(line, near_the_end):
    """A complaint that the work outlived reads like one that it died of. Only its place tells them apart."""
    word = line.level not in ("info", "warning") and COMPLAINT_WORD.search(line.message)
    return bool(word) and (near_the_end or word.start() < OPENING_CHARACTERS)


def labelled(source, line, near_the_end):
    signal = line.signal
    if signal and signal.role in ("cause", "wrapper") and line.level not in ("info", "warning"):
        yield from failures(source, line, signal.cause if signal.role == "cause" else "")
    elif EXCEPTION.match(line.message):
        yield from failures(source, line, "program_error")
    elif (not signal or signal.role == "harmless") and not is_doubtful(line, near_the_end):
        yield Sample(source, features(line.message, None if line.level == "error" else line.level), None)


def from_repository(folder, catalogue):
    """Each wording counts once. A long log gives its end, its complaints and a sample of the rest."""
    seen = set()
    for log in sorted(path for path in folder.rglob("*") if path.is_file()):
        raws = log.read_bytes().split(b"\n")
        shapes = {raw[-300:].translate(None, VARYING): number for number, raw in enumerate(raws)}
        new = sorted(number for shape, number in shapes.items() if shape.strip() and shape not in seen)
        seen |= shapes.keys()
        complaints = [number for number in new if COMPLAINT_WORD.search(raws[number][:400].decode(errors="replace"))]
        sample = random.Random(0).sample(new, min(len(new), SAMPLED))
        for number in sorted({*new[-LAST_LINES:], *complaints[:SAMPLED], *sample}):
            line = read_line(number, raws[number], Origin(), catalogue)
            yield from labelled(folder.name, line, len(raws) - number < LAST_LINES)


def from_examples(catalogue):
    for signature in catalogue.signatures:
        for example in signature.example:
            yield from labelled(signature.id, read_line(1, example.encode(), Origin(), catalogue), False)


def fit(samples, labels, smallest):
    sources = defaultdict(set)
    for sample in samples:
        for term in sample.terms:
            sources[term].add(sample.source)
    common = [{t: v for t, v in each.terms.items() if len(sources[t]) >= FEWEST_SOURCES} for each in samples]
    vectors = DictVectorizer()
    model = LogisticRegression(C=15, fit_intercept=False, max_iter=1000).fit(vectors.fit_transform(common), labels)
    for label, weights in zip(model.classes_[-len(model.coef_) :], model.coef_, strict=True):
        for term, weight in zip(vectors.feature_names_, weights, strict=True):
            if abs(weight) >= smallest:
                yield f"{label}\t{term}\t{weight:.1f}\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path)
    folders, catalogue = sorted(parser.parse_args().logs.iterdir()), Catalogue()
    samples = [*from_examples(catalogue), *(each for folder in folders for each in from_repository(folder, catalogue))]
    caused = [each for each in samples if each.cause]
    rows = [
        *fit(samples, ["" if each.cause is None else FAILURE for each in samples], SMALLEST_WEIGHT[FAILURE]),
        *fit(caused, [each.cause if each.cause in CAUSES else CAUSES[0] for each in caused], SMALLEST_WEIGHT["cause"]),
    ]
    WEIGHTS.write_text("".join(rows))
    Path(__file__).with_suffix(".txt").write_text("".join(f"{each.name.replace('+', '/', 1)}\n" for each in folders))
    print(f"{len(rows):,} weights from {len(samples):,} lines of {len(folders)} repositories and the examples")


if __name__ == "__main__":
    main()
