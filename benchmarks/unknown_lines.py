"""The line model beside a list of complaint words, on the accuracy manifest's test split, with no signature's help.

Each is asked of every labelled root line, without its exception's name, and of the lines of the healthy logs.
"""

import argparse
import csv
import re
from pathlib import Path

from accuracy import numbered_lines, read_log

from gpuwhy_correlator.diagnosis.complaints import shape
from gpuwhy_correlator.diagnosis.line_model import failure_chance
from gpuwhy_schemas.logs import COMPLAINT_WORD
from gpuwhy_tailer.parsing.lines import Origin, read_line
from gpuwhy_tailer.signatures.catalogue import Catalogue

EXCEPTION = re.compile(r"^[\w.]*(?:Error|Exception): ")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clones", type=Path, required=True, help="as for the accuracy row")
    clones, catalogue = parser.parse_args().clones, Catalogue()
    roots, healthy = [], {}
    with Path(__file__).with_name("accuracy.csv").open(newline="") as manifest:
        rows = [row for row in csv.DictReader(manifest) if row["split"] == "test"]
    for row in rows:
        texts = numbered_lines(read_log(row, clones) or b"")
        wanted = [texts.get(int(number), "") for number in row["root_lines"].split()[:1]]
        for text in wanted or {shape(text): text for text in texts.values()}.values():
            line = read_line(1, text.encode(), Origin(), catalogue)
            message = EXCEPTION.sub("", line.message) or line.message
            by_words = line.level == "error" or (line.level is None and bool(COMPLAINT_WORD.search(message)))
            marks = by_words, failure_chance(message, line.level)
            if wanted:
                roots.append(marks)
            else:
                healthy[shape(message)] = marks
    alarms = sum(by_words for by_words, _ in healthy.values())
    threshold = sorted((chance for _, chance in healthy.values()), reverse=True)[alarms]
    print(f"Of {len(roots)} root lines, when each may flag {alarms} of {len(healthy):,} different healthy lines:")
    print(f"the words find {sum(by_words for by_words, _ in roots)}", end=", ")
    print(f"and the model {sum(chance > threshold for _, chance in roots)}, at a chance above {threshold:.2f}")


if __name__ == "__main__":
    main()
