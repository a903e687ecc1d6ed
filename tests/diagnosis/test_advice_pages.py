"""The advice files: each entry is reached, and every name in them means something."""

import re
from functools import cache
from time import thread_time

import pytest

from gpuwhy_correlator.advice.book import Book, built_in, compiled
from gpuwhy_correlator.advice.situation import TEXTS, Passage, Situation
from gpuwhy_correlator.advice.steps import entries
from gpuwhy_correlator.diagnosis.drafts import Stream
from gpuwhy_correlator.diagnosis.episodes import read_episodes
from gpuwhy_correlator.diagnosis.ranking import LAST_WORDS, UNKNOWN_ERROR
from gpuwhy_correlator.diagnosis.stops import SUDDEN_STOP
from gpuwhy_correlator.incidents.combining import precedence
from gpuwhy_schemas.secrets import mask
from gpuwhy_tailer.excerpts import Excerpter
from gpuwhy_tailer.parsing.lines import LONGEST_LINE, Origin
from rig.diagnosing import catalogue

PAGES = built_in()
ENTRIES = [entry for page in PAGES for entry in page.advice]
COMPUTED = {
    "cause",
    "severity",
    "signature",
    "place",
    "culprit",
    "oversized",
    "absurd",
    "fragmented",
    "held_by_others",
    *TEXTS,
}
COMPUTED |= {"logger_system"}


@cache
def situation_of(log):
    """As the pipeline finds it, but with no database, which would take a minute for all the examples."""
    excerpter = Excerpter(catalogue(), "log", "log")
    excerpts = excerpter.feed(f"{log}\n".encode(), Origin()) + excerpter.pause(ended=True)
    lines = [line for excerpt in excerpts for line in excerpt.lines]
    episodes = read_episodes(Stream(id="log", source="log", host=None, at_end=True), lines).episodes
    if not episodes:
        return None
    episode = max(episodes, key=precedence)
    return Situation(Book(), episode.draft, [Passage([], lines, episode.first_counted_line)], {})


@cache
def known_names():
    fields = {name for each in catalogue().signatures for pattern in each.expressions for name in pattern.groupindex}
    return COMPUTED | fields | {name for page in PAGES for name in (*page.phrases, *(each.name for each in page.clue))}


@pytest.mark.parametrize("entry", [each for each in ENTRIES if each.example], ids=lambda entry: entry.example[-60:])
def test_each_example_reaches_its_own_entry(entry):
    situation = situation_of(entry.example)
    assert entry.example in [each.example for each in entries(PAGES, situation)]
    assert any(map(situation.say, entry.steps))


def test_every_name_and_signature_that_the_pages_use_exists():
    conditions = [test for page in PAGES for each in page.conditions() for test in (each.when | each.unless).items()]
    fields = {name for page in PAGES for each in page.wordings() for name in re.findall(r"\{(\w+)\}", each.text)}
    sources = {clue.of for page in PAGES for clue in page.clue}
    assert (fields | sources | dict(conditions).keys()) - known_names() == set()
    named = {each for name, test in conditions if name == "signature" for each in test.split("|")}
    assert {each for each in named if re.fullmatch(r"(?!xid-)[\w-]+", each)} - {
        each.id for each in catalogue().signatures
    } == {SUDDEN_STOP, LAST_WORDS, UNKNOWN_ERROR}


def test_every_failure_that_a_signature_names_gets_advice():
    bare = set()
    for signature in (each for each in catalogue().signatures if each.cause and not each.advice and each.id != "xid"):
        for example in signature.example:
            situation = situation_of(example)
            if (
                situation
                and situation.get("severity") == "failure"
                and not any(each.steps for each in entries(PAGES, situation))
            ):
                bare.add(signature.id)
    assert bare == set()


ONLY_ON_LINUX = re.compile(
    r"sudo |dmesg|journalctl|systemctl|ulimit|\bLD_|`(?:df|free|ldd|lsof|chmod|rocminfo|rocm-smi)\b"
    r"|OOM killer|add swap|pcie_aspm|iommu=|amdgpu\.|linux-firmware|nvidia_uvm|nouveau|modprobe|build-essential|\bgdb"
    r"|/(?:dev|etc|usr|tmp)\b|expandable_segments:True"
)


def test_where_the_system_is_unknown_a_step_for_linux_says_so():
    examples = [(each.example, []) for each in ENTRIES if each.example]
    examples += [(example, each.advice) for each in catalogue().signatures if each.cause for example in each.example]
    steps = set()
    for example, stated in examples:
        if (situation := situation_of(example)) and not situation.get("system"):
            steps |= {*stated, *(situation.say(step) for each in entries(PAGES, situation) for step in each.steps)}
    for_linux = [step for step in steps if step and ONLY_ON_LINUX.search(step)]
    assert for_linux
    assert [step for step in for_linux if not re.search("Linux|Windows|Docker|container", step)] == []


@pytest.mark.parametrize(
    ("path", "system"),
    [
        ("/scratch/ada/train.py", "linux"),
        ("/workspace/train.py", "linux"),
        ("/mnt/c/work/train.py", "wsl"),
        ("/Users/ada/train.py", "macos"),
        ("/Volumes/work/train.py", None),
        ("/private/work/train.py", None),
        ("D:\\work\\train.py", "windows"),
        ("train.py", None),
    ],
)
def test_a_traceback_shows_its_system_by_its_paths(path, system):
    log = f'Traceback (most recent call last):\n  File "{path}", line 3, in <module>\nKeyError: 7'
    assert situation_of(log).get("system") == system


def test_masking_secrets_changes_no_step():
    assert [each.text for page in PAGES for each in page.wordings() if mask(each.text) != each.text] == []


def test_no_expression_is_slow_on_a_long_line():
    """A linear expression takes a few milliseconds of CPU here, and a quadratic one hundreds."""
    slow = set()
    for expression in map(compiled, {each for page in PAGES for each in page.expressions()}):
        for unit in ("a", "1", "a ", "1.", "lib", "a/"):
            began = thread_time()
            expression.search(unit * (4 * LONGEST_LINE // len(unit)))
            if thread_time() - began > 0.1:
                slow.add(expression.pattern)
    assert slow == set()
